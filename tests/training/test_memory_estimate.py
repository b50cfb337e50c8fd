"""The estimate of a run's main memory."""

import pytest
from helpers import components
from helpers.runs import CORRIDOR, read_files

import memrl
from memrl import InputError
from memrl.cli import main
from memrl.sweeps import resources, trials
from memrl.utils import system_resources


class LargeStore(memrl.Store, memrl.Part):
    def __len__(self):
        return 0

    def bytes_after(self, steps):
        return steps * 10**7


class LargeStoreAgent(components.StubAgent):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.store = LargeStore()


def test_memory_estimate_is_logged_and_enforced(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(system_resources, "get_available_memory", lambda: 3e9)
    monkeypatch.setattr(system_resources, "get_process_memory", lambda process: 0)
    run, words = (
        tmp_path / "run",
        [*f"{CORRIDOR} agent={__name__}:LargeStoreAgent".split(), "eval_episodes=0"],
    )
    assert main(["train", *words, "steps=300", f"out={run}"]) == 2
    assert not run.exists()
    assert "needs about 3.90 GB of memory by step 300, and 3.80 GB are" in capsys.readouterr().err
    assert main(["train", *words, "steps=100", f"out={run}"]) == 0
    assert "needs about 1.90 GB" in capsys.readouterr().err

    before = read_files(run)
    with pytest.raises(InputError, match=r"3\.90 GB"):
        memrl.resume(run, steps=300, trust=True)
    assert read_files(run) == before
    (request,) = resources.estimate_resources(
        trials.resolve_trials(dict(word.split("=") for word in [*words, "steps=300"]))
    ).values()
    assert request.memory_bytes == pytest.approx(3.90e9)


def test_dnd_bytes_after_is_bounded_by_capacity():
    memory = memrl.DND(100, 2, capacity=1000)
    assert 500 * 400 < memory.bytes_after(500) == memory.bytes_after(10**9) / 4


def test_dnd_bytes_after_is_bounded_by_replay_capacity(train):
    memory = train("agent=nec env=gym steps=8 agent.replay=1000").agent.memory
    assert memory.bytes_after(500) * 2 == memory.bytes_after(10**9)
