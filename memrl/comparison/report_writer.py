"""Writes a comparison's files without ever overwriting or deleting a user's file.

A manifest records the SHA-256 of each file written, in the format of `sha256sum`. A file is replaced or
deleted only if it still matches its entry. A marker inside the files could not detect a user's edits.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from memrl.errors import InputError
from memrl.utils.files import atomic_write, atomic_write_text

_MANIFEST_NAME = ".memrl-compare"


def write_report(output_directory: Path, contents: Mapping[str, bytes | None]) -> list[Path]:
    """Write the files of a report, replacing those of an earlier report.

    Args:
        output_directory: Created if it does not exist.
        contents: The contents of each file, by name. None deletes the earlier report's file of that name.

    Returns:
        The paths written.

    Raises:
        InputError: The directory is not writable, or a file to be written exists and is not the unmodified
            output of an earlier report. In the second case, nothing is written.
    """
    new_files = {output_directory / name: data for name, data in contents.items() if data is not None}
    try:
        old_entries = _find_unmodified_files(output_directory, contents)
        for file in new_files:
            if os.path.lexists(file) and file not in old_entries:
                raise InputError(
                    f"{file} was not written by compare, or has changed; move it or choose another --out"
                )
        output_directory.mkdir(parents=True, exist_ok=True)
        # The manifest lists both the old and the new contents, so an interrupted write can be repeated.
        new_entries = [_format_entry(file, data) for file, data in new_files.items()]
        atomic_write_text(output_directory / _MANIFEST_NAME, "\n".join([*old_entries.values(), *new_entries]))
        for file, data in new_files.items():
            with atomic_write(file) as stream:
                stream.write(data)
        for file in old_entries.keys() - new_files.keys():
            file.unlink()
    except OSError as error:
        raise InputError(f"cannot write to {output_directory}: {error.strerror}") from error
    return list(new_files)


def _find_unmodified_files(directory: Path, names: Iterable[str]) -> dict[Path, str]:
    """Return the manifest entry of each named file that still matches it."""
    manifest = directory / _MANIFEST_NAME
    listed_entries = manifest.read_text("ascii", "replace").splitlines() if manifest.exists() else []
    files = [directory / name for name in names]
    entries = {file: _format_entry(file, file.read_bytes()) for file in files if file.is_file()}
    return {file: entry for file, entry in entries.items() if entry in listed_entries}


def _format_entry(file: Path, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {file.name}"
