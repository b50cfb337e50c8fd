"""Minimal reader and writer for Doom's archive formats. A lump is a named entry of a WAD."""

import struct
import zipfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

from memrl.errors import InputError

_HEADER = struct.Struct("<4sii")  # magic, lump count, directory offset
_DIRECTORY_ENTRY = struct.Struct("<ii8s")  # offset, size, name
_FIRST_MAP_LUMPS = ("THINGS", "TEXTMAP")  # follow the map's name, in the binary format and in UDMF


def list_map_names(path: Path) -> list[str]:
    """Return the uppercase names of the maps in a WAD or PK3 file.

    Raises:
        InputError: The file has neither format.
    """
    with path.open("rb") as file:
        magic, lump_count, directory_offset = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        directory_size = lump_count * _DIRECTORY_ENTRY.size
        is_in_bounds = 0 <= directory_offset <= directory_offset + directory_size <= path.stat().st_size
        if magic in (b"IWAD", b"PWAD") and is_in_bounds:
            file.seek(directory_offset)
            entries = _DIRECTORY_ENTRY.iter_unpack(file.read(directory_size))
            lump_names = [name.partition(b"\0")[0].decode("latin-1").upper() for _, _, name in entries]
            return [name for name, next_name in pairwise(lump_names) if next_name in _FIRST_MAP_LUMPS]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [PurePosixPath(name.upper()) for name in archive.namelist()]
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not a WAD or PK3 file, or is truncated") from None
    return [member.stem for member in members if member.match("MAPS/*.WAD")]


def pack_wad(lumps: Sequence[tuple[str, bytes]]) -> bytes:
    """Pack (name, data) pairs into a patch WAD, which the engine loads on top of a base game."""
    offset = _HEADER.size
    directory = []
    for name, data in lumps:
        directory.append(_DIRECTORY_ENTRY.pack(offset, len(data), name.encode()))
        offset += len(data)
    header = _HEADER.pack(b"PWAD", len(lumps), offset)
    return b"".join([header, *(data for _, data in lumps), *directory])
