from types import SimpleNamespace

import pytest
from helpers.sweeps import CORRIDOR_ARGUMENTS, parse_arguments

import memrl
from memrl.sweeps import executor, runner, worker


class InProcessWorker:
    """Replaces `WorkerProcess`, to save the seconds that a subprocess needs to import torch."""

    def __init__(self, job, environment):
        worker.run_job(job)
        self.process = SimpleNamespace(poll=lambda: 0, returncode=0)

    def wait_for_exit(self):
        return None


@pytest.fixture
def in_process_workers(monkeypatch):
    monkeypatch.setattr(executor, "WorkerProcess", InProcessWorker)
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0)


@pytest.fixture
def run_sweep(tmp_path, in_process_workers):
    """`run_sweep("agent=... KEY=VALUE ...")` sweeps on the corridor env into `tmp_path / "out"`."""

    def run(command_line):
        settings = parse_arguments([*CORRIDOR_ARGUMENTS, *command_line.split()])
        return memrl.sweep(**settings, out=tmp_path / "out", quiet=True)

    return run
