import gc
import weakref

import pytest
import torch

import memrl
from memrl.inspection.read_record import ReadRecord


def test_read_record_rejects_mismatched_shapes(train):
    run = train("agent=ppo agent.memory=helpers.inspection:MismatchedShapesMemory env=gym steps=10")
    message = r"reads\['memory'\] has incompatible shapes: weights \[1, 3\], sources \[1, 8\]"
    with pytest.raises(memrl.InputError, match=message):
        run.inspect()


def test_read_record_rejects_other_type():
    with pytest.raises(memrl.InputError, match=r"reads\['memory'\] must be a memrl.Read, got Tensor"):
        ReadRecord.from_read("memory", torch.zeros(1))


def test_evidence_omits_vector_values(train):
    run = train("agent=ppo agent.memory=helpers.inspection:VectorValuedMemory env=gym steps=10")
    evidence = run.explain([0, 0, 0, 0]).memories["memory"]
    assert evidence.weights.shape == (2, 8)
    assert evidence.sources.shape == (2, 8)
    assert evidence.values is None


def test_evidence_does_not_retain_store():
    memory = memrl.DND(2)
    memory.write(torch.eye(2), [1.0, 2.0])
    evidence = ReadRecord.from_read("memory", memory.read(torch.zeros(1, 2))).evidence
    reference = weakref.ref(memory)
    del memory
    gc.collect()
    assert reference() is None
    assert "DND" not in repr(evidence)
