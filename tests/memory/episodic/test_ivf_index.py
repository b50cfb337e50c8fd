import pytest
import torch

from memrl import DND


def measure_recall(memory, queries):
    distances = torch.cdist(queries, memory.keys[0, : len(memory)])
    exact_slots = distances.topk(memory.neighbours, largest=False).indices
    retrieved_slots = memory.eval().read(queries, 0).entries
    memory.train()
    return (retrieved_slots[:, :, None] == exact_slots[:, None]).any(-1).float().mean().item()


def sample_clustered_keys(count, shift=0.0):
    centers = 5 * torch.randn(300, 32, generator=torch.Generator().manual_seed(1))
    return centers[torch.randint(300, (count,))] + torch.randn(count, 32) + shift


def test_auto_index_switches_from_exact_to_ivf():
    memory = DND(16, neighbours=10, ivf_from=2000)
    memory.write(torch.randn(1999, 16), 0.0)
    assert "recall" not in memory.metrics()
    assert measure_recall(memory, torch.randn(50, 16)) == 1
    memory.write(torch.randn(1, 16), 0.0)
    assert 0.9 <= memory.metrics()["recall"] < 1
    assert 0.9 <= measure_recall(memory, torch.randn(200, 16)) < 1


@pytest.mark.parametrize("neighbours", [1, 20])
def test_ivf_index_maintains_recall_under_drift_eviction_and_gradients(neighbours):
    memory = DND(12, capacity=4000, neighbours=neighbours, index="ivf")
    for iteration in range(150):
        keys = torch.randn(100, 12) + iteration / 30
        (memory(keys) - 1).square().sum().backward()
        memory.apply_gradients(0.02)
        memory.write(keys, torch.randn(100))
        if iteration % 10 == 9:
            recall = measure_recall(memory, torch.randn(300, 12) + iteration / 30)
            assert recall >= 0.9
            assert memory.metrics()["recall"] == pytest.approx(recall, abs=0.07)


def test_ivf_index_increases_nprobe_for_out_of_distribution_queries():
    memory = DND(32, neighbours=10, index="ivf")
    centers = 5 * torch.randn(300, 32)
    memory.write(centers.repeat(20, 1) + torch.randn(6000, 32), 0.0)
    assert measure_recall(memory, 5 * torch.randn(200, 32)) < 0.9
    for _ in range(20):
        memory(5 * torch.randn(16, 32))
    assert measure_recall(memory, 5 * torch.randn(200, 32)) >= 0.9


def test_ivf_index_decreases_nprobe_after_out_of_distribution_queries():
    memory = DND(32, neighbours=10, index="ivf")
    memory.write(sample_clustered_keys(6000), 0.0)
    memory(5 * torch.randn(256, 32))
    assert memory.metrics()["probes"] >= 16
    for _ in range(3):
        memory(sample_clustered_keys(512))
    assert memory.metrics()["probes"] == 8
    assert measure_recall(memory, sample_clustered_keys(200)) >= 0.9


def test_ivf_index_reindexes_keys_moved_by_gradients():
    memory = DND(8, neighbours=2, index="ivf", delta=1.0)
    memory.write(torch.randn(3000, 8), torch.randn(3000))
    old_keys = memory.keys[0, :3000].clone()
    memory(torch.randn(20, 8)).sum().backward()
    memory.apply_gradients(0.5, epsilon=1e-9)
    moved_slots = ((memory.keys[0, :3000] - old_keys).norm(dim=1) > 3).nonzero().flatten()
    assert len(moved_slots) > 20
    assert memory.read(memory.keys[0, moved_slots], 0).entries[:, 0].tolist() == moved_slots.tolist()


def test_ivf_index_falls_back_to_exact_search_if_probed_lists_are_short():
    memory = DND(2, neighbours=40, index="ivf")
    outliers = 100 * torch.randn(30, 2)
    memory.write(torch.cat([torch.zeros(900, 2), outliers]), 1.0, hashes=range(930))
    assert (memory.eval().read(outliers).entries >= 0).all()


def test_ivf_index_rebuilds_imbalanced_lists_before_size_doubles():
    memory = DND(32, neighbours=10, index="ivf")
    memory.write(sample_clustered_keys(6000), 0.0)
    memory(sample_clustered_keys(256))
    memory.write(sample_clustered_keys(2000, shift=100.0), 0.0)
    (index,) = memory._indexes
    assert index.faiss_index.invlists.imbalance_factor() > 5
    for _ in range(8):
        memory(sample_clustered_keys(512, shift=100.0))
    assert index.faiss_index.invlists.imbalance_factor() < 2
    assert measure_recall(memory, sample_clustered_keys(200, shift=100.0)) >= 0.9
