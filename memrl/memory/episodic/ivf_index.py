"""A FAISS inverted-file (IVF) index that rebuilds itself and tunes `nprobe` against exact search."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memrl.memory.episodic.knn_index import FaissFlatIndex

_MIN_KEYS = 256  # fewer keys do not cluster into useful lists

# The documented recall is 0.9. The margin covers sampling error and drift between checks.
_LOW_RECALL = 0.94
_TARGET_RECALL = 0.96
_HIGH_RECALL = 0.975
_MAX_SAMPLES = 256  # recent queries on which recall is measured
_CHECK_INTERVAL = 32  # new samples between recall checks
_MIN_SAMPLE_STRIDE = 16  # consecutive queries are highly correlated
_BLAS_SPEEDUP = 4  # time per distance in a list scan, relative to a matrix product
_MIN_NPROBE = 8  # a lower nprobe suffices for typical queries, but fails on a burst of novel ones
_MIN_RECALL_K = 8  # a stored key used as a query always finds itself, which inflates recall at small k
_MAX_RELATIVE_DRIFT = 0.02  # as a fraction of the median distance to the k-th neighbour


class IVFIndex(FaissFlatIndex):
    """Approximate search over the `nprobe` inverted lists nearest to each query.

    Args:
        neighbours: The usual k of a search, at which recall is measured.
        min_size: The number of keys below which the search is exact.
    """

    def __init__(self, neighbours: int, min_size: int) -> None:
        self.recall_k = max(neighbours, _MIN_RECALL_K)
        self.min_size = max(min_size, _MIN_KEYS, self.recall_k)
        self.faiss_index: Any = None
        self.recall = 1.0
        self._sampled_queries = torch.empty(0)
        self._unchecked_sample_count = 0
        self._drift = torch.empty(0)  # the path length of each key since it was added to `faiss_index`
        self._median_radius = 0.0
        self._query_count = 0
        self._query_count_at_check = 0
        self._size_at_build = 0
        self._write_count = 0  # keys written since the build
        self._write_count_at_check = 0
        self._list_size_at_build = 0.0  # the mean size of the probed lists
        self._excess_scan_count = 0.0  # extra keys scanned since the build because those lists have grown

    def search(self, keys: Tensor, queries: Tensor, k: int, adapt: bool = False) -> Tensor:
        if adapt:
            self._sample_queries(queries)
            self._rebuild_or_tune(keys)
        if self.faiss_index is None:
            return super().search(keys, queries, k)
        slots = self.faiss_index.search(queries.numpy(), k)[1]
        is_incomplete = slots[:, -1] < 0  # the probed lists had fewer than k keys
        if is_incomplete.any():
            slots[is_incomplete] = super().search(keys, queries[is_incomplete], k).numpy()
        return torch.from_numpy(slots)

    def on_keys_written(self, keys: Tensor, slots: Tensor) -> None:
        if self.faiss_index is not None:
            is_indexed = slots < self.faiss_index.ntotal
            if is_indexed.any():
                self.faiss_index.remove_ids(slots[is_indexed].numpy())
            self.faiss_index.add_with_ids(keys[slots].numpy(), slots.numpy())
            if len(keys) > len(self._drift):
                self._drift = torch.cat([self._drift, torch.zeros(len(keys))])
            self._drift[slots] = 0
            self._write_count += len(slots)
        self._rebuild_or_tune(keys)

    def on_keys_updated(self, keys: Tensor, slots: Tensor, distances: Tensor) -> None:
        # Most gradient steps are too small to change any neighbourhood, so accumulate before reindexing.
        if self.faiss_index is not None:
            self._drift[slots] += distances
            stale_slots = slots[self._drift[slots] > _MAX_RELATIVE_DRIFT * self._median_radius]
            if len(stale_slots):
                self.on_keys_written(keys, stale_slots)

    def get_metrics(self) -> dict[str, float]:
        if self.faiss_index is None:
            return {}
        return {"recall": self.recall, "probes": self.faiss_index.nprobe}

    def state_dict(self) -> dict[str, Any]:
        if self.faiss_index is None:
            return {}
        return {
            "centroids": torch.from_numpy(self.faiss_index.quantizer.reconstruct_n()),
            "probes": self.faiss_index.nprobe,
            "recall": self.recall,
            "radius": self._median_radius,
            "samples": self._sampled_queries,
        }

    def index_keys(self, keys: Tensor, state: dict[str, Any]) -> None:
        if state:
            self._build_index(keys, state["centroids"].cpu().numpy())
            self.faiss_index.nprobe = state["probes"]
            self.recall = state["recall"]
            self._median_radius = state["radius"]
            self._sampled_queries = state["samples"].to("cpu", copy=True)
            queries = torch.cat([self._sampled_queries, keys[:_MIN_RECALL_K]])
            self._list_size_at_build = self._compute_mean_list_size(queries)
        self._rebuild_or_tune(keys)

    def _sample_queries(self, queries: Tensor) -> None:
        if self._query_count < _MAX_SAMPLES:
            stride = 1  # recall is measured on stored keys until queries arrive, which overestimates it
        elif self.faiss_index is None:
            stride = _MIN_SAMPLE_STRIDE
        else:
            # Scale with the speedup over exact search, so that checks take a constant fraction of the time.
            stride = max(_MIN_SAMPLE_STRIDE, 2 * self.faiss_index.nlist // self.faiss_index.nprobe)
        offset = -self._query_count % stride
        if offset < len(queries):
            samples = queries[offset::stride]
            self._sampled_queries = torch.cat([self._sampled_queries, samples])[-_MAX_SAMPLES:]
            self._unchecked_sample_count += len(samples)
        self._query_count += len(queries)

    def _rebuild_or_tune(self, keys: Tensor) -> None:
        if len(keys) < self.min_size:
            return
        if self._is_rebuild_due(len(keys)):
            self._rebuild_index(keys)
        elif self._unchecked_sample_count >= _CHECK_INTERVAL:
            self._check_recall(keys, min(self._unchecked_sample_count, _MAX_SAMPLES))
        elif self._write_count - self._write_count_at_check >= len(keys) // 4:
            self._check_recall(keys, _MAX_SAMPLES)
        else:
            return
        self._unchecked_sample_count = 0
        self._write_count_at_check = self._write_count
        self._query_count_at_check = self._query_count

    def _is_rebuild_due(self, key_count: int) -> bool:
        if self._write_count >= self._size_at_build:
            return True
        # A drifting encoder concentrates new keys in a few lists. Rebuild once the slower scans have cost as
        # much as a rebuild.
        return self._excess_scan_count * _BLAS_SPEEDUP > key_count * self.faiss_index.nlist

    def _rebuild_index(self, keys: Tensor) -> None:
        self._build_index(keys, _compute_centroids(keys))
        queries, squared_radii = self._build_ground_truth(keys, _MAX_SAMPLES)
        # Tune on one half of the queries, and report the recall on the held-out half.
        self._increase_nprobe(keys, queries[::2], squared_radii[::2])
        self.recall = self._measure_recall(keys, queries[1::2], squared_radii[1::2])
        self._increase_nprobe(keys, queries, squared_radii)
        self._median_radius = float(squared_radii.median().sqrt())
        self._list_size_at_build = self._compute_mean_list_size(queries)

    def _build_index(self, keys: Tensor, centroids: np.ndarray) -> None:
        import faiss

        self.faiss_index = None  # free the old index's copy of the keys first
        quantizer = faiss.IndexFlatL2(keys.shape[1])
        quantizer.add(centroids)
        self.faiss_index = faiss.IndexIVFFlat(quantizer, keys.shape[1], len(centroids))
        self.faiss_index.nprobe = _MIN_NPROBE
        self.faiss_index.set_direct_map_type(faiss.DirectMap.Hashtable)
        self.faiss_index.add_with_ids(keys.numpy(), np.arange(len(keys)))
        self._drift = torch.zeros(len(keys))
        self._size_at_build = len(keys)
        self._write_count = 0
        self._write_count_at_check = 0
        self._excess_scan_count = 0.0

    def _check_recall(self, keys: Tensor, sample_count: int) -> None:
        queries, squared_radii = self._build_ground_truth(keys, sample_count)
        # Measured before tuning, so that the metric is the recall that reads actually had.
        recall = self._measure_recall(keys, queries, squared_radii)
        self.recall += (recall - self.recall) * sample_count / _MAX_SAMPLES
        probe_count = self.faiss_index.nprobe * (self._query_count - self._query_count_at_check)
        list_growth = max(self._compute_mean_list_size(queries) - self._list_size_at_build, 0)
        self._excess_scan_count += probe_count * list_growth
        if recall < _LOW_RECALL:
            self._increase_nprobe(keys, queries, squared_radii)
        elif recall > _TARGET_RECALL:
            self._decrease_nprobe(keys, queries, squared_radii)

    def _build_ground_truth(self, keys: Tensor, query_count: int) -> tuple[Tensor, Tensor]:
        """Return the latest samples, padded with stored keys, and their exact squared k-th distances."""
        padding_count = max(query_count - len(self._sampled_queries), 0)
        padding_slots = torch.linspace(0, len(keys) - 1, padding_count).long()
        queries = torch.cat([self._sampled_queries[-query_count:], keys[padding_slots]])
        exact_slots = super().search(keys, queries, self.recall_k)
        return queries, _compute_squared_distances(keys, queries, exact_slots).amax(1)

    def _measure_recall(self, keys: Tensor, queries: Tensor, squared_radii: Tensor) -> float:
        # Hits are defined by distance and not by slot, so that duplicate keys are interchangeable.
        slots = torch.from_numpy(self.faiss_index.search(queries.numpy(), self.recall_k)[1])
        squared_distances = _compute_squared_distances(keys, queries, slots)
        is_hit = (slots >= 0) & (squared_distances <= squared_radii[:, None] * (1 + 1e-5))
        return float(is_hit.float().mean())

    def _increase_nprobe(self, keys: Tensor, queries: Tensor, squared_radii: Tensor) -> None:
        index = self.faiss_index
        while (
            index.nprobe < index.nlist and self._measure_recall(keys, queries, squared_radii) < _TARGET_RECALL
        ):
            index.nprobe = min(index.nlist, math.ceil(index.nprobe * 1.3))

    def _decrease_nprobe(self, keys: Tensor, queries: Tensor, squared_radii: Tensor) -> None:
        # A small sample can overestimate recall, so only the first reduction may go down to the target.
        required_recall = _TARGET_RECALL if self.recall > _TARGET_RECALL else _HIGH_RECALL
        accepted_nprobe = self.faiss_index.nprobe
        while accepted_nprobe > _MIN_NPROBE:
            self.faiss_index.nprobe = max(_MIN_NPROBE, accepted_nprobe * 4 // 5)
            if self._measure_recall(keys, queries, squared_radii) < required_recall:
                break
            accepted_nprobe = self.faiss_index.nprobe
            required_recall = _HIGH_RECALL
        self.faiss_index.nprobe = accepted_nprobe

    def _compute_mean_list_size(self, queries: Tensor) -> float:
        """Return the mean size of the inverted lists that `queries` probe."""
        index = self.faiss_index
        list_ids = index.quantizer.assign(queries.numpy(), min(_MIN_NPROBE, index.nlist))
        return float(np.mean([index.get_list_size(list_id) for list_id in list_ids.ravel().tolist()]))


def _compute_centroids(keys: Tensor) -> np.ndarray:
    import faiss

    nlist = int(2 * math.sqrt(len(keys)))
    kmeans = faiss.Kmeans(
        keys.shape[1], nlist, niter=6, min_points_per_centroid=1, max_points_per_centroid=24
    )
    kmeans.train(keys.numpy())
    return kmeans.centroids


def _compute_squared_distances(keys: Tensor, queries: Tensor, slots: Tensor) -> Tensor:
    return (keys[slots] - queries[:, None]).square().sum(-1)
