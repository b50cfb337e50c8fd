"""Lock a run directory for one process, and read its summary. This module does not import torch."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from memrl.errors import InputError

RUN_LOCK = ".lock"


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is absent, is empty, or has only the files of a run killed at start-up."""
    if not path.is_dir():
        return not os.path.lexists(path)
    return all(child.name in (RUN_LOCK, "config.partial") for child in path.iterdir())


def check_directory_unused(path: Path) -> None:
    if not is_empty_directory(path):
        raise InputError(f"{path} already exists; choose another out=, or continue it with `memrl resume`")


@contextmanager
def acquire_file_lock(lock_path: Path, conflict_message: str) -> Iterator[None]:
    """Create the lock's directory and hold the lock, or raise `InputError` if another process holds it."""
    with ExitStack() as stack:
        try:
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock_path, timeout=0))
        except Timeout:
            raise InputError(conflict_message) from None
        except OSError as error:
            raise InputError(f"cannot write to {lock_path.parent}: {error.strerror}") from error
        yield


@contextmanager
def lock_run_directory(run_directory: Path, resume: bool) -> Iterator[None]:
    """Hold the run's lock. Unless `resume`, the directory must be unused."""
    with acquire_file_lock(run_directory / RUN_LOCK, f"another process is training {run_directory}"):
        if not resume:
            check_directory_unused(run_directory)
        yield


def read_summary(run_directory: Path) -> dict[str, Any]:
    """Read summary.json.

    Raises:
        OSError: The file is missing or unreadable.
        ValueError: The file is not JSON.
    """
    return json.loads((run_directory / "summary.json").read_bytes())
