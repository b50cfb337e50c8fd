"""Reads YAML files of settings: a user's file, or the config.yaml of a run."""

import json
from pathlib import Path
from typing import Any

import yaml

from memrl.checkpoint.migrations import migrate_config
from memrl.configuration import registry
from memrl.configuration.merge import FlatConfig, flatten_config
from memrl.errors import InputError
from memrl.settings import SettingsLoader
from memrl.utils.files import expand_user

_MAX_FILE_BYTES = 2**20
_RUN_DIRECTORY_MARKERS = ("checkpoints", "episodes.csv", "summary.json")
_INVALID_WHITESPACE = {"\t", "\N{NO-BREAK SPACE}"}


class _StrictLoader(SettingsLoader):
    """Rejects duplicate keys, and parses integers as the command line does."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = []  # not a set, because a YAML key may be unhashable
        for key_node, _ in node.value:
            if key_node.value in keys:
                problem = f"{key_node.value} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            keys.append(key_node.value)
        return super().construct_mapping(node, deep)

    def construct_decimal_int(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would parse 010 as 8, and 1:30 as 90."""
        try:
            return int(node.value)
        except ValueError:
            return str(node.value)


_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.construct_decimal_int)


def read_settings_file(file: Path) -> dict[str, Any]:
    """Read a YAML file of settings, with no interpolation and no tags that construct objects.

    Returns:
        Nested plain data. A run's config.yaml is migrated to the current format.

    Raises:
        InputError: The file is unreadable, too large, not a YAML mapping, or of an unsupported format.
    """
    try:
        values = _parse_file(file)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{file} is not UTF-8 text ({error.reason}); save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        raise InputError(_format_syntax_error(file, error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: {error}") from error
    return migrate_config(values, file) if "format" in values else values


def load_config_file(name: str) -> tuple[FlatConfig, bool]:
    """Load the YAML file or run directory that `config=` names.

    Returns:
        The flattened settings, and whether they come from a run, whose code is not trusted by default.

    Raises:
        InputError: `name` is empty, the file is invalid, or it sets `out`.
    """
    if not name:
        raise InputError("config= needs the name of a YAML file")
    path = expand_user(name)
    file = path / "config.yaml" if path.is_dir() else path
    config = flatten_config(read_settings_file(file))
    if "out" in config:
        raise InputError(f"{file}: pass out= on the command line, since each run needs a separate directory")
    is_run_config = "format" in config or path.is_dir() or _is_in_run_directory(file)
    config.pop("format", None)
    return _resolve_relative_paths(config, file.parent), is_run_config


def _parse_file(file: Path) -> dict[str, Any]:
    size = file.stat().st_size
    if size > _MAX_FILE_BYTES:
        raise InputError(f"a settings file must be <= 1 MB, got {size:,} bytes")
    values = yaml.load(file.read_bytes(), _StrictLoader)
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError("expected lines of `key: value`, with a space after the colon")
    json.dumps(values, default=str, skipkeys=True)  # raises on circular references
    flatten_config(values)  # raises on a key that is both nested and dotted
    return values


def _format_syntax_error(file: Path, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    if mark is None:
        return f"{file}: {error.problem}"
    message = f"{file}, line {mark.line + 1}: {error.problem}"
    if _INVALID_WHITESPACE.intersection(mark.buffer or ""):
        message += "; YAML needs plain spaces, and this file has tabs or no-break spaces"
    return message


def _is_in_run_directory(file: Path) -> bool:
    return file.name == "config.yaml" and any(
        (file.parent / name).exists() for name in _RUN_DIRECTORY_MARKERS
    )


def _resolve_relative_paths(value: Any, directory: Path) -> Any:
    """Resolve the paths of Python files and ViZDoom scenarios against the YAML file's `directory`."""
    if isinstance(value, dict):
        return {key: _resolve_relative_paths(item, directory) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if value.lower().endswith(".cfg") and (directory / value).is_file():
        return str(directory / value)
    return registry.resolve_file_reference(value, directory)
