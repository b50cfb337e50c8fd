"""Times a DND read against exact k-NN search: python benchmarks/search_speed.py [--game G]

The DND is filled with keys from a random policy. The remaining keys then simulate long training: each batch
is read, updates its neighbours by a gradient step, and evicts as many entries. The timed queries are held
out. On a GPU, add `--device cuda`, and `--index faiss_gpu` to search with faiss-gpu.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from key_dataset import KEY_COUNT, load_keys
from torch import Tensor

import memrl
from memrl.memory.episodic.knn_index import IndexName

NEIGHBOURS = 50
BATCH_SIZE = 32
QUERY_COUNT = 1024
EXACT_QUERY_COUNT = 256  # exact search is slow, so it is timed on fewer queries
HELD_OUT_COUNT = 8 * QUERY_COUNT


def build_trained_dnd(keys: Tensor, capacity: int, index: IndexName, rng: np.random.Generator) -> memrl.DND:
    """Fill a DND with the first `capacity` keys, and train it on the rest."""
    memory = memrl.DND(keys.shape[1], capacity=capacity, neighbours=NEIGHBOURS, index=index).to(keys.device)
    memory.write(keys[:capacity], rng.normal(size=capacity))
    nec_settings: Any = memrl.config("nec_paper", "atari").agent
    for batch in keys[capacity:].split(BATCH_SIZE):
        returns = batch.new_tensor(rng.normal(size=len(batch)))
        loss = (memory(batch)[:, 0] - returns).square().mean()
        loss.backward()
        memory.apply_gradients(nec_settings.learning_rate)
        memory.write(batch, returns)
    return memory.eval()


def time_search(search: Callable[[Tensor], object], queries: Tensor) -> float:
    """Return the microseconds per query, as the median over batches."""
    durations = []
    for batch in queries.split(BATCH_SIZE):
        start_time = time.perf_counter()
        search(batch)
        torch.get_device_module(batch.device).synchronize()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations) / BATCH_SIZE * 1e6


@torch.no_grad()
def compare_searches(memory: memrl.DND, queries: Tensor) -> None:
    """Print the time of each search method, and the recall of the DND's index."""
    import faiss  # after torch, so that both use one OpenMP thread pool

    # Without centering, the rounding error of the matrix product would exceed the distances between the keys.
    center = memory.keys[0].mean(0)
    keys = memory.keys[0] - center
    squared_norms = keys.square().sum(1)

    def search_with_torch(batch: Tensor) -> Tensor:
        distances = torch.addmm(squared_norms, batch - center, keys.T, alpha=-2)  # up to a constant per query
        return distances.topk(NEIGHBOURS, largest=False).indices

    def search_with_faiss(batch: Tensor) -> object:
        return faiss.knn((batch - center).numpy(), keys.numpy(), NEIGHBOURS)

    true_neighbours = torch.cat([search_with_torch(batch) for batch in queries.split(BATCH_SIZE)])
    radii = (memory.keys[0, true_neighbours] - queries[:, None]).norm(dim=2).amax(1, keepdim=True)
    read_distances = memory.read(queries).distances
    assert read_distances is not None
    recall = (read_distances[:, 0] <= radii * (1 + 1e-5)).float().mean()

    read_time = time_search(memory, queries)
    exact_times = {"torch": time_search(search_with_torch, queries[:EXACT_QUERY_COUNT])}
    if keys.is_cpu:
        for name, threshold in ("FAISS with BLAS", 1), ("FAISS without", 2**30):
            faiss.cvar.distance_compute_blas_threshold = threshold
            exact_times[name] = time_search(search_with_faiss, queries[:EXACT_QUERY_COUNT])
    print("| Search | Microseconds a query |\n|---|---|")
    for name, microseconds in ({"DND read": read_time} | exact_times).items():
        print(f"| {name} | {microseconds:,.1f} |")
    speedup = min(exact_times.values()) / read_time
    print(f"\nThe fastest exact search / the read: {speedup:.1f}, at recall {recall:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="pong")
    parser.add_argument("--entries", type=int, default=500_000)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--index", choices=["auto", "faiss_gpu"], default="auto")
    arguments = parser.parse_args()
    max_entries = KEY_COUNT - HELD_OUT_COUNT
    if not NEIGHBOURS <= arguments.entries <= max_entries:
        parser.error(f"--entries must be between {NEIGHBOURS} and {max_entries}, got {arguments.entries}")
    keys = torch.tensor(load_keys(arguments.game, arguments.device), device=arguments.device)
    rng = np.random.default_rng(0)
    memory = build_trained_dnd(keys[:-HELD_OUT_COUNT], arguments.entries, arguments.index, rng)
    held_out_keys = keys[-HELD_OUT_COUNT:]
    compare_searches(memory, held_out_keys[rng.permutation(HELD_OUT_COUNT)[:QUERY_COUNT]])


if __name__ == "__main__":
    main()
