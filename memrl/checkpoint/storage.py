"""Checkpoints on disk: checkpoints/step-N/ holds state.json, tensors.safetensors and checksums.json."""

import copy
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, TensorSpec, serialize_file
from safetensors.torch import load_file
from torch import Tensor, nn

from memrl.checkpoint.migrations import FORMAT_VERSION, migrate_optional_members, migrate_state
from memrl.checkpoint.serialization import (
    Node,
    check_members,
    drop_unchanged_members,
    mark_optional_members,
    restore_state,
    serialize_state,
)
from memrl.errors import InputError
from memrl.step import EnvSpec
from memrl.utils.files import flush_to_disk, path_exists_strict
from memrl.utils.part import Part

_MAX_CHECKPOINTS = 2
_CPU = torch.device("cpu")
_STATE_FILE = "state.json"
_TENSORS_FILE = "tensors.safetensors"
_CHECKSUMS_FILE = "checksums.json"


class CorruptCheckpointError(InputError):
    """A checkpoint's files are missing, unreadable or differ from their checksums."""


class RunWriteError(OSError, InputError):
    """A write to the run directory failed. Like any `InputError`, it is printed as one line."""


@dataclass(frozen=True)
class Checkpoint:
    """A loaded checkpoint, migrated to the current format. Its tensors are memory-mapped."""

    path: Path
    steps: int
    parts: dict[str, Node]
    tensors: dict[str, Tensor]
    saved_format: int

    def check_env(self, env: EnvSpec) -> None:
        """Raise `InputError` unless `env` has the observation and action shapes of training."""
        saved_shapes = self.restore("env", None)
        if saved_shapes != env.get_shapes():
            raise InputError(
                f"the agent was trained with {saved_shapes}, and this env has {env.get_shapes()}"
            )

    def restore(self, name: str, current: Any, device: torch.device = _CPU, constructed: Any = None) -> Any:
        """Restore one part, and return it.

        Args:
            name: The name under which the part was saved.
            current: The newly constructed part, which is filled in. None for plain data.
            device: The device for GPU tensors that have no counterpart in `current`.
            constructed: The part as the settings of training construct it, if `current` has other settings.
                Scalar members that training did not change then keep their values in `current`.

        Raises:
            InputError: A member is missing, is unexpected or has another shape.
        """
        try:
            tree = self.parts[name]
            if self.saved_format != FORMAT_VERSION and _has_custom_classes(current):
                migrate_optional_members(tree)
            check_members(current if constructed is None else constructed, tree, name)
            if constructed is not None:
                tree = copy.deepcopy(tree)
                drop_unchanged_members(tree, serialize_state(constructed)[0])
            return restore_state(current, tree, self.tensors, device, zero_copy=True)
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} does not match the run's settings and code ({name}: {error})"
            ) from error


def _has_custom_classes(value: Any) -> bool:
    if not isinstance(value, Part):
        return False
    objects = [*value.find_members(Part).values(), *value.find_members(nn.Module).values()]
    return any(not type(member).__module__.startswith(("memrl.", "torch.")) for member in objects)


def save_checkpoint(run_directory: Path, steps: int, parts: dict[str, Any], initial_tree: Node) -> None:
    """Write a checkpoint atomically, and delete all but the newest two.

    Args:
        run_directory: The directory that contains `checkpoints/`.
        steps: The step count, which names the checkpoint.
        parts: The objects and plain data to save, by name.
        initial_tree: The tree that `serialize_state` gave for the objects of `parts` after construction.
    """
    directory = run_directory / "checkpoints"
    partial_path = directory / "partial"
    final_path = directory / f"step-{steps:012d}"
    tree, tensors = serialize_state(parts)
    mark_optional_members(tree, initial_tree)
    state = {"format": FORMAT_VERSION, "steps": steps, "parts": dict(tree["dict"])}
    shutil.rmtree(partial_path, ignore_errors=True)
    try:
        if not final_path.exists():
            _write_files(partial_path, state, tensors)
            partial_path.rename(final_path)
            flush_to_disk(directory)
        for old_path in list_checkpoints(run_directory)[:-_MAX_CHECKPOINTS]:
            shutil.rmtree(old_path.rename(partial_path))
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)


def _write_files(path: Path, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    path.mkdir(parents=True)
    _save_tensors(tensors, path / _TENSORS_FILE)
    (path / _STATE_FILE).write_text(json.dumps(state), encoding="utf-8")
    shutil.copymode(path / _STATE_FILE, path / _TENSORS_FILE)  # safetensors creates its file with mode 600
    checksums = {name: _compute_checksum(path / name) for name in (_STATE_FILE, _TENSORS_FILE)}
    (path / _CHECKSUMS_FILE).write_text(json.dumps(checksums), encoding="utf-8")
    for written_path in (*path.iterdir(), path):
        flush_to_disk(written_path)


def _save_tensors(tensors: dict[str, Tensor], file: Path) -> None:
    """Replaces `safetensors.torch.save_file`, which leaks a 6 kB ctypes type for each distinct size."""
    # An empty tensor has no address, and safetensors needs one.
    host_tensors = {
        name: tensor.cpu() if tensor.numel() else torch.empty(1) for name, tensor in tensors.items()
    }
    specs = {
        name: TensorSpec(
            dtype=str(tensor.dtype).removeprefix("torch."),
            shape=tensor.shape,
            data_ptr=host_tensors[name].data_ptr(),
            data_len=tensor.nbytes,
        )
        for name, tensor in tensors.items()
    }
    serialize_file(specs, file)


def _compute_checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()


def list_checkpoints(run_directory: Path) -> list[Path]:
    """Return the run's checkpoint directories, oldest first."""
    directory = run_directory / "checkpoints"
    paths = directory.iterdir() if path_exists_strict(directory) else ()  # `glob` would hide a failed listing
    return sorted(path for path in paths if path.match("step-" + "[0-9]" * 12))


def describe_last_checkpoint(run_directory: Path) -> str:
    """Return the clause of an error message that names the checkpoint from which the run can resume."""
    try:
        paths = list_checkpoints(run_directory)
    except OSError:
        return "its checkpoints cannot be listed"
    return f"its last checkpoint is {paths[-1]}" if paths else "it has no checkpoint yet"


@contextmanager
def translate_write_errors(run_directory: Path) -> Iterator[None]:
    """Convert a failed write, as to a full disk, into a one-line `RunWriteError`."""
    try:
        yield
    except RunWriteError:
        raise
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunWriteError(
            f"cannot write to {run_directory} ({cause}); {describe_last_checkpoint(run_directory)}"
        ) from error


def load_latest_checkpoint(run_directory: Path) -> Checkpoint | None:
    """Return the newest valid checkpoint, or None if the run has none. Corrupt ones are logged and skipped.

    Raises:
        CorruptCheckpointError: Every checkpoint is corrupt.
    """
    errors: list[str] = []
    for path in reversed(list_checkpoints(run_directory)):
        try:
            checkpoint = load_checkpoint(path)
        except CorruptCheckpointError as error:
            errors.append(str(error))
            continue
        if errors:
            logging.getLogger("memrl").warning("%s; using %s", "; ".join(errors), path)
        return checkpoint
    if errors:
        raise CorruptCheckpointError(f"{'; '.join(errors)}; there is no earlier checkpoint")
    return None


def quarantine_corrupt_checkpoints(run_directory: Path, latest_valid: Checkpoint) -> None:
    """Rename the checkpoints after `latest_valid`, which would block new ones and displace the valid one."""
    for path in list_checkpoints(run_directory):
        if path > latest_valid.path:
            quarantine_path = path.with_name(f"damaged-{path.name}")
            shutil.rmtree(quarantine_path, ignore_errors=True)
            path.rename(quarantine_path)


def load_checkpoint(path: Path) -> Checkpoint:
    """Verify and open one checkpoint directory. Without checksums.json it opens unverified.

    Raises:
        CorruptCheckpointError: A file is missing, is unreadable or differs from its checksum.
    """
    try:
        if (path / _CHECKSUMS_FILE).exists():
            checksums = json.loads((path / _CHECKSUMS_FILE).read_bytes())
            for name in _STATE_FILE, _TENSORS_FILE:
                if _compute_checksum(path / name) != checksums[name]:
                    raise CorruptCheckpointError(f"{path} is corrupt ({name} does not match its checksum)")
        state = json.loads((path / _STATE_FILE).read_bytes())
        parts = migrate_state(state, path)
        return Checkpoint(path, state["steps"], parts, _load_tensors(path / _TENSORS_FILE), state["format"])
    except (OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError, SafetensorError) as error:
        raise CorruptCheckpointError(f"{path} is corrupt ({error})") from error


def _load_tensors(file: Path) -> dict[str, Tensor]:
    with file.open("rb") as stream:  # safetensors rejects a path that is not UTF-8
        return load_file(file if os.name == "nt" else f"/dev/fd/{stream.fileno()}")
