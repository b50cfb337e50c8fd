"""Copying out of a memory-mapped checkpoint."""

import mmap
import sys

import numpy as np
import psutil
import pytest

from memrl.buffers.mmap_utils import move_rows


@pytest.mark.skipif(sys.platform != "linux", reason="madvise is called only on Linux")
def test_move_rows_releases_source_pages(tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(40_000, 1001), dtype=np.uint8)
    (file := tmp_path / "rows").write_bytes(b"odd" + rows.tobytes())
    with file.open("rb") as handle:
        mapped = np.frombuffer(mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8, offset=3)
    target, before = np.ones((40_001, 1001), np.uint8), psutil.Process().memory_info().rss
    move_rows(mapped.reshape(rows.shape), target)
    assert psutil.Process().memory_info().rss - before < rows.nbytes / 4
    assert np.array_equal(target[:-1], rows)
    assert target[-1].all()
