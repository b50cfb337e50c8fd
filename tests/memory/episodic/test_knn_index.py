import subprocess
import sys

import pytest
import torch

from memrl import DND, InputError
from memrl.memory.episodic.knn_index import FaissFlatIndex


@pytest.mark.parametrize("key_count", [300, 403, 450])
def test_faiss_flat_index_chunked_search_matches_brute_force(monkeypatch, key_count):
    monkeypatch.setattr("memrl.memory.episodic.knn_index._MAX_KEY_ELEMENTS_PER_CHUNK", 100 * 4)
    keys, queries = 1000 + torch.randn(key_count, 4), 1000 + torch.randn(9, 4)
    expected = (keys - queries[:, None]).square().sum(-1).topk(7, largest=False).indices
    assert torch.equal(FaissFlatIndex().search(keys, queries, 7), expected)


@pytest.mark.parametrize("index", ["exact", "torch"])
def test_exact_search_is_accurate_far_from_origin(index):
    memory = DND(64, neighbours=2, index=index)
    keys = 1000 + 0.1 * torch.randn(200, 64)
    memory.write(keys, 0.0)
    assert memory.read(keys).distances.amin(-1).abs().max() == 0


def test_torch_index_does_not_import_faiss():
    program = """
import sys, torch, memrl
memory = memrl.DND(2, index="torch")
memory.write(torch.randn(5000, 2), 1.0)
assert abs(memory(torch.randn(1, 2)).item() - 1) < 1e-5
assert "faiss" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("has_cuda", "message"), [(False, "needs a CUDA GPU"), (True, "needs faiss-gpu")])
def test_faiss_gpu_index_raises_without_gpu(monkeypatch, has_cuda, message):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_cuda)
    monkeypatch.setattr("faiss.get_num_gpus", lambda: 0)
    with pytest.raises(InputError, match=message):
        DND(4, index="faiss_gpu")
