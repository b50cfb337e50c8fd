"""Finds agents, envs and memories by name.

A name is an entry point, `module:Class` or `file.py:Class`. Built-in components are entry points, like those
of plug-ins.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from annotationlib import Format
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args

from memrl.errors import InputError, make_unknown_name_error, match_name
from memrl.settings import validate_settings_class
from memrl.utils.files import expand_user, path_exists_strict

Group = Literal["agents", "envs", "memories", "episodic_memories"]
_CATEGORIES = {"agents": "agent", "envs": "env", "memories": "memory", "episodic_memories": "episodic memory"}
# By the name of the base class, since importing the classes would import torch.
_CONSTRUCTOR_PARAMETERS = {
    "Agent": ("settings", "context"),
    "Env": ("settings",),
    "WorkingMemory": ("settings", "inputs", "env"),
    "EpisodicMemory": ("settings", "key_size", "actions", "device"),
    "Encoder": ("settings", "outputs", "env"),
}
# Classes that were passed as objects in Python, and may not be importable.
_RUNTIME_CLASSES: dict[str, type] = {}


def available() -> dict[str, dict[str, str]]:
    """List the installed components without importing them.

    Returns:
        For each of the groups "agents", "envs", "memories" and "episodic_memories", the description of each
        component by name.
    """
    return {
        group: {
            name: _read_description(entry_point) for name, entry_point in list_entry_points(group).items()
        }
        for group in get_args(Group)
    }


def list_entry_points(group: Group) -> dict[str, EntryPoint]:
    """Return the entry points of `memrl.GROUP`, sorted by name."""
    return {entry_point.name: entry_point for entry_point in sorted(entry_points(group=f"memrl.{group}"))}


def is_user_code(name: str) -> bool:
    """Return whether `name` is `module:Class` or `file.py:Class`, as opposed to a registered name."""
    return ":" in name


def get_class_name(cls: type) -> str:
    """Return the registered name of `cls`, or else register it in this process as `module:Class`."""
    import_path = _get_import_path(cls)
    for group in get_args(Group):
        for entry_point in list_entry_points(group).values():
            if entry_point.value == import_path:
                return entry_point.name
    _RUNTIME_CLASSES[import_path] = cls
    return import_path


def canonicalize_name(group: Group, name: str) -> str:
    """Return the registered spelling of `name`, `module:Class`, or `/absolute/file.py:Class`.

    Raises:
        InputError: `name` is neither user code nor registered in `group`.
    """
    if is_user_code(name):
        return resolve_file_reference(name)
    return match_component_name(_CATEGORIES[group], name, list_entry_points(group))


def match_component_name(category: str, name: str, known_names: Iterable[str]) -> str:
    """Like `match_name`, with a specific error for a file name that lacks `:Class`."""
    if name.endswith(".py"):
        raise InputError(f"the {category} {name} needs a class name, as in {name}:MyClass")
    return match_name(category, name, known_names)


def resolve_file_reference(name: str, directory: Path = Path()) -> str:
    """Make the path in `file.py:Class` absolute, relative to `directory`. Other names are unchanged."""
    location, _, class_name = name.rpartition(":")
    if not location.endswith(".py"):
        return name
    return f"{os.path.realpath(directory / expand_user(location))}:{class_name}"


def find_component(group: Group, name: str, base: type = object) -> Any:
    """Import the object with the canonical `name`, unvalidated. Errors suggest only subclasses of `base`."""
    if is_user_code(name):
        return _import_user_class(name, base)
    return list_entry_points(group)[name].load()


def load_component(group: Group, name: str, base: type) -> Any:
    """Import and validate the class with the canonical `name`.

    Raises:
        InputError: The import fails, the class is not a concrete subclass of `base`, or its `Settings` or
            its constructor's signature is invalid.
    """
    cls = find_component(group, name, base)
    _validate_component_class(cls, name, base)
    return cls


def load_user_class(name: str, base: type) -> Any:
    """Like `load_component`, for `module:Class` or `/absolute/file.py:Class` in no entry-point group."""
    cls = _import_user_class(name, base)
    _validate_component_class(cls, name, base)
    return cls


def find_registered_base(group: Group, name: str, base: type) -> str | None:
    """Return the name whose presets apply: `name` if registered, else its nearest registered base class."""
    if not is_user_code(name):
        return name
    registered_names = {
        entry_point.value: entry_point.name for entry_point in list_entry_points(group).values()
    }
    for cls in load_component(group, name, base).__mro__:
        if registered_name := registered_names.get(_get_import_path(cls)):
            return registered_name
    return None


def _get_import_path(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _is_subclass(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def _validate_component_class(cls: Any, name: str, base: Any) -> None:
    if not _is_subclass(cls, base):
        raise InputError(f"{name} is not a subclass of memrl.{base.__name__}")
    if inspect.isabstract(cls):
        raise InputError(f"{name} does not define {', '.join(sorted(vars(cls)['__abstractmethods__']))}")
    validate_settings_class(cls, base.Settings)
    # A memory that overrides `build` may have any constructor.
    if hasattr(base, "build") and inspect.getattr_static(cls, "build") is not vars(base)["build"]:
        return
    parameters = _CONSTRUCTOR_PARAMETERS[base.__name__]
    try:
        inspect.signature(cls.__init__, annotation_format=Format.STRING).bind(None, *parameters)
    except TypeError:
        raise InputError(f"{name} needs __init__(self, {', '.join(parameters)})") from None


def _import_user_class(name: str, base: type) -> Any:
    if name in _RUNTIME_CLASSES:
        return _RUNTIME_CLASSES[name]
    location, _, class_name = name.rpartition(":")
    try:
        module = _import_file(location) if location.endswith(".py") else _import_module(location)
    except Exception as error:
        raise _make_import_error(location, error) from error
    if not hasattr(module, class_name):
        candidates = [key for key, value in vars(module).items() if _is_subclass(value, base)]
        raise InputError(f"{location}: {make_unknown_name_error('class', class_name, candidates)}")
    return getattr(module, class_name)


def _import_module(name: str) -> ModuleType:
    if Path(f"{name}.py").is_file() and not (name.isidentifier() and importlib.util.find_spec(name)):
        raise InputError(f"{name!r} is not an installed module; give the file name, as in {name}.py:MyClass")
    return importlib.import_module(name)


def _import_file(file_name: str) -> ModuleType:
    path = Path(file_name)
    if not (path_exists_strict(path) and path.is_file()):
        raise InputError(f"no such file: {file_name}")
    # Like a script, the file can import the modules in its directory.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))

    # The module name includes a hash of the source, so that a notebook picks up edits to the file.
    source = path.read_bytes()
    digest = hashlib.sha256(os.fsencode(file_name) + source).hexdigest()
    module_name = f"memrl_user_{digest[:16]}"
    if module_name in sys.modules:
        return sys.modules[module_name]

    spec = importlib.util.spec_from_file_location(module_name, file_name)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module  # the dataclass decorator looks the module up there
    try:
        exec(compile(source, file_name, "exec"), vars(module))  # the spec's loader would write __pycache__
    except BaseException:
        del sys.modules[module_name]
        raise
    return module


def _make_import_error(location: str, error: Exception) -> InputError:
    """Summarize `error` in one line, with its file and line number in the user's code."""
    error_type = type(error).__name__
    if isinstance(error, SyntaxError):
        return InputError(f"{error.filename}, line {error.lineno}: {error_type}: {error.msg}")
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == "<module>":
            return InputError(f"{frame.filename}, line {frame.lineno}: {error_type}: {error}")
    if isinstance(error, InputError):
        return error
    return InputError(f"cannot import {location!r}: {error}")


def _read_description(entry_point: EntryPoint) -> str:
    """Parse the first paragraph of a class docstring from the source, since importing torch takes seconds."""
    spec = importlib.util.find_spec(entry_point.module)
    if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
        return ""
    for node in ast.parse(Path(spec.origin).read_bytes()).body:
        if isinstance(node, ast.ClassDef) and node.name == entry_point.attr:
            first_paragraph = (ast.get_docstring(node) or "").partition("\n\n")[0]
            return " ".join(first_paragraph.split())
    return ""
