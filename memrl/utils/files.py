"""Path checks and atomic, durable file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def expand_user(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def path_exists_strict(path: Path) -> bool:
    """Like `Path.exists`, but raises the errors that it hides, such as a long name or a denied permission."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


@contextmanager
def atomic_write(path: Path, temporary_path: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` once it is complete and flushed to disk."""
    temporary_path = temporary_path or path.with_name(f".memrl-{secrets.token_hex(8)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("wb") as file:
            yield file
        flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def atomic_write_text(path: Path, text: str) -> None:
    """Write one of memrl's files. The temporary name is fixed, so the next write removes a killed one's."""
    with atomic_write(path, path.with_suffix(".partial")) as file:
        file.write(text.encode())


def flush_to_disk(path: Path) -> None:
    """Call fsync on a file or a directory."""
    if not path.is_dir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # not every file system supports it for a directory
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
