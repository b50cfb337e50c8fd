"""Hashes that identify a state exactly, which keys cannot: they drift, and float distances are inexact."""

import numpy as np
import xxhash


def hash_rows(batch: np.ndarray) -> np.ndarray:
    """Hash the bytes of each item of `batch` [batch, ...] to int64 [batch], identically in every process."""
    digests = [xxhash.xxh3_64_intdigest(item.data) for item in np.ascontiguousarray(batch)]
    return np.array(digests, np.uint64).view(np.int64)
