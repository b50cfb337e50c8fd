"""Copying arrays out of a memory-mapped checkpoint file."""

import ctypes
import mmap
import sys

import numpy as np

_CHUNK_BYTES = 2**24


def move_rows(source: np.ndarray, target: np.ndarray) -> None:
    """Copy `source` into `target[: len(source)]`. `source` must not be read afterwards.

    The pages of `source` are released after each chunk, so both arrays are never fully resident at once.
    """
    row_bytes = max(source[:1].nbytes, 1)
    rows_per_chunk = max(_CHUNK_BYTES // row_bytes, 1)
    for start in range(0, len(source), rows_per_chunk):
        chunk = source[start : start + rows_per_chunk]
        target[start : start + len(chunk)] = chunk
        _release_pages(chunk)


def _release_pages(array: np.ndarray) -> None:
    # Skip the partial page at each end, which may also contain other arrays.
    offset = -array.ctypes.data % mmap.PAGESIZE
    length = (array.nbytes - offset) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and length > 0:
        address = ctypes.c_void_p(array.ctypes.data + offset)
        ctypes.CDLL(None).madvise(address, ctypes.c_size_t(length), mmap.MADV_DONTNEED)
