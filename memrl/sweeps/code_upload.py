"""Copies the user's Python files to Ray nodes that do not have them."""

import site
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from memrl.configuration.yaml_io import read_settings_file
from memrl.sweeps.job import Job


def collect_source_files(user_code: Iterable[str]) -> tuple[list[str], dict[str, bytes]]:
    """Collect the files that a remote worker needs in order to import the user's classes.

    Args:
        user_code: References that this process has imported, as `module:Name` or `/path/file.py:Name`.

    Returns:
        The directories that the references are imported from, and the contents, by absolute path, of every
        module that this process has imported from those directories.
    """
    user_modules = _find_user_modules()
    import_roots = set()
    for reference in user_code:
        module_or_file = reference.rpartition(":")[0]
        if module_or_file.endswith(".py"):
            import_roots.add(Path(module_or_file).parent)
        elif module_or_file in user_modules:
            file = user_modules[module_or_file]
            package_depth = module_or_file.count(".")
            if file.name == "__init__.py":
                package_depth += 1
            import_roots.add(file.parents[package_depth])
    files = [file for file in user_modules.values() if _is_under_any(file, import_roots)]
    return sorted(map(str, import_roots)), {str(file): file.read_bytes() for file in files}


def install_source_files(job: Job, config_file: Path, target_directory: Path) -> list[str]:
    """Make the job's source files importable on this machine.

    If every file already exists with the same contents, nothing is written, because the originals may have
    data files next to them.

    Args:
        job: The job whose `source_files` to install.
        config_file: A temporary copy of the job's config.yaml. It is rewritten to refer to the copied files.
        target_directory: The directory to copy the files into, under their absolute paths.

    Returns:
        The directories to append to `sys.path`.
    """
    source_files = job.source_files.items()
    if all(Path(file).is_file() and Path(file).read_bytes() == contents for file, contents in source_files):
        return job.import_paths
    copies = {file: _relocate_path(file, target_directory) for file in job.source_files}
    for file, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(job.source_files[file])
    config = _replace_file_references(read_settings_file(config_file), copies)
    config_file.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return [str(_relocate_path(path, target_directory)) for path in job.import_paths]


def _find_user_modules() -> dict[str, Path]:
    """Return the source file of each imported module that is neither installed nor part of memrl."""
    install_directories = [sys.base_prefix + "/lib", *site.getsitepackages(), site.getusersitepackages()]
    user_modules = {}
    for name, module in list(sys.modules.items()):
        file_name = getattr(module, "__dict__", {}).get("__file__")  # bypasses a module's `__getattr__`
        if not file_name or name.split(".")[0] == "memrl":
            continue
        file = Path(file_name).absolute()
        if file.suffix == ".py" and file.is_file() and not _is_under_any(file, install_directories):
            user_modules[name] = file
    return user_modules


def _is_under_any(file: Path, directories: Iterable[str | Path]) -> bool:
    return any(file.is_relative_to(directory) for directory in directories)


def _relocate_path(absolute_path: str, root: Path) -> Path:
    return root.joinpath(*Path(absolute_path).parts[1:])


def _replace_file_references(value: Any, copies: Mapping[str, Path]) -> Any:
    """Point each `/path/file.py:Name` in a nested config to the file's copy."""
    if isinstance(value, dict):
        return {key: _replace_file_references(item, copies) for key, item in value.items()}
    file, _, class_name = str(value).rpartition(":")
    return f"{copies[file]}:{class_name}" if file in copies else value
