"""Exact k-nearest-neighbour indexes. The caller owns the keys, and an index holds only derived data."""

import sys
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

from memrl.errors import InputError

IndexName = Literal["auto", "exact", "ivf", "torch", "faiss_gpu"]

_MAX_DISTANCES_PER_CHUNK = 2**24
_MAX_KEY_ELEMENTS_PER_CHUNK = 2**21  # centering a copy of all keys at once is slower than the search
_MIN_BLAS_QUERIES = 8  # for fewer queries, FAISS's direct loop is faster than BLAS


class KNNIndex:
    """Exact search with torch, on any device. The FAISS subclasses are faster on the CPU."""

    def search(self, keys: Tensor, queries: Tensor, k: int, adapt: bool = False) -> Tensor:
        """Find the nearest keys by Euclidean distance.

        Args:
            keys: All stored keys, [entry, key_size].
            queries: [query, key_size].
            k: The number of neighbours, at most `len(keys)`.
            adapt: Whether an approximate index may tune itself on these queries.

        Returns:
            Indices into `keys`, [query, k], nearest first.
        """
        keys, queries = _center_on_queries(keys, queries)
        squared_norms = torch.linalg.vector_norm(keys, dim=1).square()
        slots = []
        for chunk in queries.split(max(1, _MAX_DISTANCES_PER_CHUNK // len(keys))):
            scores = torch.addmm(squared_norms, chunk, keys.T, alpha=-2)  # |k - q|² - |q|²
            slots.append(scores.topk(k, largest=False).indices)
        return torch.cat(slots)

    def on_keys_written(self, keys: Tensor, slots: Tensor) -> None:
        """Called after new keys were written to the unique `slots`."""

    def on_keys_updated(self, keys: Tensor, slots: Tensor, distances: Tensor) -> None:
        """Called after a gradient step moved the keys in the unique `slots` by `distances`."""

    def get_metrics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def index_keys(self, keys: Tensor, state: dict[str, Any]) -> None:
        """Index `keys`. `state` is empty, or the `state_dict` of an index of any class."""


class FaissFlatIndex(KNNIndex):
    """Exact search with FAISS on the CPU."""

    def search(self, keys: Tensor, queries: Tensor, k: int, adapt: bool = False) -> Tensor:
        if len(queries) < _MIN_BLAS_QUERIES:
            return _search_with_faiss(keys, queries, k)[1]
        chunk_size = max(_MAX_KEY_ELEMENTS_PER_CHUNK // keys.shape[1], k)
        distances, slots = [], []
        for start in range(0, len(keys), chunk_size):
            centered_keys, centered_queries = _center_on_queries(keys[start : start + chunk_size], queries)
            chunk_distances, chunk_slots = _search_with_faiss(centered_keys, centered_queries, k)
            distances.append(chunk_distances)
            slots.append(chunk_slots + start)
        if len(slots) == 1:
            return slots[0]
        nearest = torch.cat(distances, 1).topk(k, largest=False).indices
        return torch.cat(slots, 1).gather(1, nearest)


class FaissGpuIndex(KNNIndex):
    """Exact search with faiss-gpu, directly on the key tensor: GPU indexes cannot update or remove a key."""

    def search(self, keys: Tensor, queries: Tensor, k: int, adapt: bool = False) -> Tensor:
        import faiss.contrib.torch_utils  # makes FAISS accept tensors and use torch's CUDA stream

        keys, queries = _center_on_queries(keys, queries)
        with torch.cuda.device_of(keys):
            return faiss.knn_gpu(_get_gpu_resources(), queries, keys, k, device=keys.get_device())[1]


def resolve_index_name(name: IndexName, device: torch.device) -> IndexName:
    """Return the index to use for keys on `device` when `name` is requested."""
    if name == "faiss_gpu":
        _check_faiss_gpu()
        return name if device.type == "cuda" else "exact"  # a module is constructed on the CPU, then moved
    if device.type != "cpu":
        return "torch"  # faiss-cpu can search only host memory
    if name == "auto" and sys.platform == "darwin":
        return "torch"  # the OpenMP runtimes of FAISS and torch are reported to conflict on macOS
    return name


def _search_with_faiss(keys: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return squared distances and indices. If `k > len(keys)`, the padding has distance FLT_MAX."""
    import faiss  # imported after torch, to share its thread pool, and never for index=torch

    previous_threshold = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = _MIN_BLAS_QUERIES * keys.shape[1]
    try:
        distances, slots = faiss.knn(queries.numpy(), keys.numpy(), k)
    finally:
        faiss.cvar.distance_compute_blas_threshold = previous_threshold
    return torch.from_numpy(distances), torch.from_numpy(slots)


@cache
def _get_gpu_resources() -> Any:
    import faiss

    return faiss.StandardGpuResources()


def _check_faiss_gpu() -> None:
    # Without a GPU, FAISS would abort the process in the first search.
    import faiss

    if not torch.cuda.is_available():
        raise InputError("index=faiss_gpu needs a CUDA GPU, and torch finds none; set agent.index=auto")
    if not faiss.get_num_gpus():
        raise InputError(
            "index=faiss_gpu needs faiss-gpu, and the installed FAISS finds no GPU; "
            "run: pip uninstall faiss-cpu && pip install --force-reinstall faiss-gpu"
        )


def _center_on_queries(keys: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    # The rounding error of distances computed by matrix product is proportional to the squared norms.
    center = queries.mean(0)
    return keys - center, queries - center
