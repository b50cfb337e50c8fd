"""Process-level tests of the watchdog, the launcher and CPU affinity.

Each test starts a child Python with a private TMPDIR, which also identifies that child's engines.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev/shm")
CHILD_PROGRAM = """
import os, signal, sys
import numpy as np
from memrl.envs.doom import Doom, DoomMaze

signal.signal(signal.SIGINT, lambda *_: None)
signal.signal(signal.SIGTERM, lambda *_: None)
env_class = globals()[sys.argv[1]]
env = env_class(env_class.Settings(count=3))
print("ready", flush=True)
for command in sys.stdin:
    env.reset(np.arange(3), np.arange(3))
    env.step(np.zeros(3, int))
    exec(command)
    print("done", flush=True)
"""


class EnvProcess:
    def __init__(self, temporary_directory, cwd, env_class_name):
        self.temporary_directory = temporary_directory
        self.instance_ids = set()
        self.process = subprocess.Popen(
            [sys.executable, "-c", CHILD_PROGRAM, env_class_name],
            cwd=cwd,
            env=os.environ | {"TMPDIR": str(temporary_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def find_engine_pids(self):
        pids = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                arguments = os.fsdecode(path.read_bytes()).split("\0")
                if arguments[0].endswith("vizdoom") and any(
                    str(self.temporary_directory) in argument for argument in arguments
                ):
                    self.instance_ids.add(arguments[arguments.index("+viz_instance_id") + 1])
                    pids.append(int(path.parent.name))
        return pids

    def find_leaked_resources(self):
        assert self.instance_ids
        shared_memory_paths = [
            path for name in self.instance_ids for path in Path("/dev/shm").glob(f"*{name}")
        ]
        return [*self.find_engine_pids(), *shared_memory_paths, *self.temporary_directory.iterdir()]

    def wait_until_ready(self):
        assert self.process.stdout.readline() == "ready\n"
        assert len(self.find_engine_pids()) == 3

    def run(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self.process.stdout.readline() == "done\n"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def env_class_name():
    return "Doom"


@pytest.fixture
def child(tmp_path, request, env_class_name):
    temporary_directory = tmp_path / "temporary é files"
    cwd = tmp_path / "cwd"
    temporary_directory.mkdir()
    cwd.mkdir()
    child = EnvProcess(temporary_directory, getattr(request, "param", cwd), env_class_name)
    with child.process:
        yield child
        child.process.kill()
    assert not list(cwd.iterdir())


@pytest.mark.parametrize("child", ["/proc"], indirect=True)  # not even root can write there
def test_engines_run_in_read_only_directory_and_close_twice(child):
    child.wait_until_ready()
    assert child.run("assert os.getcwd() == '/proc'; env.close(); env.close()")
    assert not child.find_leaked_resources()
    assert child.process.communicate() == ("", "")


@pytest.mark.parametrize("exit_statement", ["raise RuntimeError", "os.kill(os.getpid(), signal.SIGKILL)"])
@pytest.mark.parametrize("env_class_name", ["Doom", "DoomMaze"])
def test_watchdog_leaves_no_resources_after_parent_exits(child, exit_statement):
    child.wait_until_ready()
    assert not child.run(exit_statement)
    wait_until(lambda: not child.find_leaked_resources())


def test_launcher_gives_each_engine_separate_directory(child):
    child.wait_until_ready()
    assert len({Path(f"/proc/{pid}/cwd").readlink() for pid in child.find_engine_pids()}) == 3


def test_affinity_pins_engines_and_restores_parent(child):
    child.wait_until_ready()
    assert child.run("pass")
    assert [len(os.sched_getaffinity(pid)) for pid in child.find_engine_pids()] == [1] * 3
    assert os.sched_getaffinity(child.process.pid) == os.sched_getaffinity(0)


@pytest.mark.parametrize("env_class_name", ["Doom", "DoomMaze"])
def test_watchdog_leaves_no_resources_after_kill_during_startup(child):
    wait_until(child.find_engine_pids)
    child.process.kill()
    wait_until(lambda: not child.find_leaked_resources())


def test_engines_ignore_signals_to_process_group(child):
    wait_until(child.find_engine_pids)
    os.killpg(child.process.pid, signal.SIGINT)
    child.wait_until_ready()
    print("for _ in range(100): env.step(np.zeros(3, int))", file=child.process.stdin, flush=True)
    for signal_number in [signal.SIGINT, signal.SIGTERM] * 20:
        os.killpg(child.process.pid, signal_number)
        time.sleep(0.002)
    assert child.process.stdout.readline() == "done\n"
    assert len(child.find_engine_pids()) == 3


@pytest.mark.parametrize("exit_statement", ["env.close()", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_watchdog_leaves_no_resources_after_engine_restart(child, exit_statement):
    child.wait_until_ready()
    os.kill(child.find_engine_pids()[1], signal.SIGKILL)
    assert child.run("pass")
    assert len(child.find_engine_pids()) == 3
    _, stderr = child.process.communicate(f"{exit_statement}\n", timeout=60)  # also waits for the watchdogs
    assert stderr.count("\n") == 1
    assert "was restarted" in stderr
    wait_until(lambda: not child.find_leaked_resources())


def test_engine_pool_restarts_engine_killed_during_startup(child):
    def kill_running_engines():
        pids = child.find_engine_pids()
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        return bool(pids)

    wait_until(kill_running_engines)
    child.wait_until_ready()
    assert child.run("env.close()")
    assert not child.find_leaked_resources()
    assert "was restarted" in child.process.communicate()[1]
