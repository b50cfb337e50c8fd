"""`check_memory` accepts a correct episodic memory, and detects each injected defect."""

from dataclasses import replace
from pathlib import Path

import pytest

import memrl
from memrl.configuration import registry
from memrl.testing import CheckFailed, check_memory

EXAMPLE = f"{Path(__file__).parents[2]}/examples/attention_table.py:AttentionTable"
AttentionTable = registry.load_user_class(EXAMPLE, memrl.EpisodicMemory)


class InvertsMask(AttentionTable):
    def remove(self, action, mask):
        super().remove(action, ~mask)


class DropsSuccessors(AttentionTable):
    def write(self, keys, values, actions, **metadata):
        super().write(keys, values, actions, **metadata | {"successors": metadata["sources"] * 0})


class ReversesEntries(AttentionTable):
    def read(self, queries, **options):
        read = super().read(queries, **options)
        return replace(read, entries=read.entries.flip(2))


class ReversesSources(AttentionTable):
    def read(self, queries, **options):
        read = super().read(queries, **options)
        return replace(read, sources=read.sources.flip(2))


class AddsBias(AttentionTable):
    def read(self, queries, **options):
        read = super().read(queries, **options)
        return replace(read, value=read.value + 1)


class IgnoresTouch(AttentionTable):
    read_count = 0

    def read(self, queries, **options):
        if self.training:
            self.read_count += 1
        return super().read(queries, **options)


class RejectsSeenSources(AttentionTable):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen_sources = []

    def write(self, keys, values, actions, **metadata):
        if metadata["sources"][0] not in self.seen_sources:
            self.seen_sources += metadata["sources"].tolist()
            super().write(keys, values, actions, **metadata)


DEFECTS = {
    InvertsMask: "remove does not remove exactly",
    DropsSuccessors: "does not return the metadata",
    ReversesEntries: "not the weighted sum",
    ReversesSources: "Read.sources are not those",
    AddsBias: "empty memory does not read 0",
    IgnoresTouch: "touch=False changes read_count",
    RejectsSeenSources: "set_values does not store",
}


@pytest.mark.parametrize("settings", [{}, {"capacity": 5, "top_k": 3}])
def test_check_memory_accepts_example(settings):
    check_memory(EXAMPLE, settings)


@pytest.mark.parametrize("defective_class", DEFECTS)
def test_check_memory_detects_episodic_defect(defective_class):
    with pytest.raises(CheckFailed, match=DEFECTS[defective_class]):
        check_memory(defective_class)


@pytest.mark.parametrize("agent", ["nec", "nec_paper", "mfec"])
def test_check_agent_accepts_custom_episodic_memory(agent):
    memrl.testing.check_agent(agent, {"agent.episodic_memory": EXAMPLE})


class SkipsSuperInit(AttentionTable):
    def __init__(self, settings, key_size, actions, device):
        pass


class ReturnsPlainTuple(AttentionTable):
    def get_entries(self, action):
        return tuple(super().get_entries(action))


class LacksTouch(AttentionTable):
    def read(self, queries, evidence=True):
        return super().read(queries)


class ReturnsArray(AttentionTable):
    def read(self, queries, **options):
        return memrl.Read(super().read(queries, **options).value.numpy())


INTERFACE_ERRORS = {
    SkipsSuperInit: "must call super",
    ReturnsPlainTuple: "must return memrl.Entries, got tuple",
    LacksTouch: "needs read",
    ReturnsArray: "must be a tensor, got ndarray",
}


@pytest.mark.parametrize("memory_class", INTERFACE_ERRORS)
def test_train_rejects_wrong_interface_at_start(memory_class, tmp_path):
    with pytest.raises(memrl.InputError, match=INTERFACE_ERRORS[memory_class]):
        memrl.train("nec", "gym", {"agent.episodic_memory": memory_class}, steps=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
