"""Helpers for sweep tests: a user-defined agent, and `memrl sweep` as a subprocess that can be signaled."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

GYM_ARGUMENTS = ["env=gym", "env.count=2", "eval_episodes=2", "device=cpu"]
CORRIDOR_ARGUMENTS = [
    "env=helpers.components:Corridor",
    "env.count=2",
    "steps=40",
    "eval_episodes=1",
    "threads=1",
    "device=cpu",
]

_AGENT_SOURCE = """
import os
import time
from dataclasses import dataclass
from pathlib import Path

import memrl
from my_helper import sample_actions


@dataclass
class Settings(memrl.AgentSettings):
    flag_directory: str = memrl.setting("", "while it contains `throttle`, steps from 100 on take 0.5 s")
    crash: bool = memrl.setting(False, "raise at step 100, unless flag_directory contains `no_crash`")


class MyAgent(memrl.Agent):
    Settings = Settings

    def act(self, step, carry, mode):
        return memrl.Decision(sample_actions(mode.rng, len(step.id)))

    def learn(self):
        flags = Path(self.settings.flag_directory)
        if self.steps == 100 and self.settings.crash and not (flags / "no_crash").exists():
            raise RuntimeError("injected failure")
        if self.steps >= 100 and (flags / "throttle").exists():
            if self.steps >= 104:
                (flags / f"pid-{os.getpid()}").touch()
            time.sleep(0.5)
        return {}
"""
_HELPER_SOURCE = """
def sample_actions(rng, count):
    return rng.integers(2, size=count)
"""


def parse_arguments(arguments):
    """Convert `KEY=VALUE` strings to a dict."""
    return dict(argument.split("=", 1) for argument in arguments)


def list_trained_runs(sweep):
    """Return the names of the runs that the sweep did not skip."""
    return [run.path.name for run in sweep.runs if not run.skipped]


def write_user_agent(directory):
    """Write an agent that imports a sibling module, and return the arguments that train it."""
    code_directory = directory / "my code"
    code_directory.mkdir()
    (code_directory / "my_agent.py").write_text(_AGENT_SOURCE)
    (code_directory / "my_helper.py").write_text(_HELPER_SOURCE)
    agent = f"{code_directory / 'my_agent.py'}:MyAgent"
    return [f"agent={agent}", f"agent.flag_directory={directory}", "steps=400", *GYM_ARGUMENTS]


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.05)


def wait_for_throttled_worker(flag_directory):
    """Return the only worker process of the user-defined agent, once it is throttled."""
    wait_until(lambda: any(flag_directory.glob("pid-*")))
    (pid_file,) = flag_directory.glob("pid-*")
    return psutil.Process(int(pid_file.name.removeprefix("pid-")))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def start_process(command, **popen_options):
    """Start a process, and kill it and its descendants if it is still running at the end of the block."""
    with subprocess.Popen(command, start_new_session=True, text=True, **popen_options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def start_sweep_process(*arguments):
    command = [sys.executable, "-m", "memrl", "sweep", *arguments]
    return start_process(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
