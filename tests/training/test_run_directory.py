"""The files of a run directory, its lock, and opening one that is not trusted."""

import json

import pytest
import torch
import yaml
from filelock import FileLock
from helpers import components
from helpers.runs import (
    CORRIDOR,
    SMALL_NEC,
    STUB_RUN,
    read_files,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import memrl
from memrl import InputError


class SelfResumingAgent(components.StubAgent):
    """Tries to resume its own run during training."""

    run = None

    def learn(self):
        if self.steps == 20:
            with pytest.raises(InputError, match="another process is training"):
                memrl.resume(self.run, trust=True)
            self.was_rejected = True


def test_train_writes_run_directory(train, read_csv_rows):
    run = train(f"{SMALL_NEC} steps=1000 agent.index=ivf log_every=500 eval_episodes=2")
    assert (
        (run.path / "episodes.csv")
        .read_text()
        .startswith("step,seconds,return,length,success,failures,role\n")
    )
    assert all(row["return"] == row["length"] and row["failures"] == "1" for row in read_csv_rows(run))
    summary = run.summary
    assert summary["episodes"] == summary["failures"] == len(read_csv_rows(run))
    assert summary["seconds"] > 0
    assert torch.__version__.startswith(summary["versions"]["torch"])
    assert summary["evaluation"]["success_rate"] is None
    last = json.loads((run.path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["memory/size"] == len(run.agent.memory)
    assert last["memory/recall"] >= 0.9
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/return")] == [500, 1000]
    assert {path.suffix for path in (run.path / "checkpoints").rglob("*.*")} == {".json", ".safetensors"}
    assert yaml.safe_load((run.path / "config.yaml").read_text())["agent"]["index"] == "ivf"


def test_run_directory_is_never_overwritten_or_shared(train):
    run = train(SMALL_NEC)
    before = read_files(run.path)
    with pytest.raises(InputError, match="already exists"):
        train(SMALL_NEC, out=run.path)
    with pytest.raises(InputError, match="new total"):
        memrl.resume(run.path, steps=100)
    with FileLock(run.path / ".lock"), pytest.raises(InputError, match="another process"):
        memrl.resume(run.path, steps=1000)
    assert read_files(run.path).items() >= {
        (path, data) for path, data in before.items() if path.name != ".lock"
    }


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [("agent", "name", "{}.py:Agent"), ("env", "name", "untrusted:Env"), ("env", "id", "untrusted:X-v0")],
)
def test_load_does_not_execute_untrusted_code(train, tmp_path, monkeypatch, section, key, value):
    run = train("agent=random env=gym steps=10")
    (tmp_path / "untrusted.py").write_text("raise SystemExit('ran')")
    monkeypatch.syspath_prepend(tmp_path)
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    config[section][key] = value.format(tmp_path / "untrusted")
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    for open_run in memrl.load, memrl.resume:
        with pytest.raises(InputError, match="--trust"):
            open_run(run.path)
    with pytest.raises(SystemExit, match="ran"):
        memrl.load(run.path, trust=True)


def test_load_does_not_interpolate_config(train, monkeypatch):
    monkeypatch.setenv("SECRET", "CartPole-v1")
    file = train("agent=random env=gym steps=10").path / "config.yaml"
    file.write_text(file.read_text().replace("CartPole-v1", "${oc.env:SECRET}"))
    with pytest.raises(InputError, match=r"oc\.env"):
        memrl.load(file.parent)


def test_load_accepts_bom_and_crlf(train):
    run = train(SMALL_NEC)
    file = run.path / "config.yaml"
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert memrl.load(run.path, device="cpu").config == run.config


def test_train_reuses_directory_with_partial_config(train, tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "config.partial").write_text("form")
    assert train(f"{STUB_RUN} steps=10", out=run).summary["steps"] == 10
    assert not (run / "config.partial").exists()


def test_resume_rejects_locked_run(train, tmp_path, monkeypatch):
    monkeypatch.setattr(SelfResumingAgent, "run", tmp_path / "run")
    assert train(
        f"{CORRIDOR} agent={__name__}:SelfResumingAgent steps=30", out=tmp_path / "run"
    ).agent.was_rejected
