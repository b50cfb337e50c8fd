"""Engine restarts. Each test kills only engines that it started."""

import contextlib
import faulthandler
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import vizdoom
from helpers.env_rollouts import make_env, serialize_step
from memrl.envs.doom import Doom, DoomMaze

import memrl
from memrl.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the watchdog requires Linux")


@pytest.fixture(autouse=True)
def _abort_on_hang():
    """A hang may hold the GIL, so only faulthandler's thread can abort it."""
    faulthandler.dump_traceback_later(180, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def kill_engines():
    """Return a function that signals the engines that this test started."""
    existing_children = set(psutil.Process().children())

    def send_signal(signal_number=signal.SIGKILL):
        for child in set(psutil.Process().children()) - existing_children:
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name() == "vizdoom":
                    child.send_signal(signal_number)

    return send_signal


def collect_steps(env, count, step_count, before_step=lambda step_index: None):
    episodes = memrl.Episodes(env, count, seed=0)
    rng = np.random.default_rng(0)
    steps = []
    for step_index in range(step_count):
        before_step(step_index)
        outcome, _ = episodes.advance(rng.integers(3, size=count), np.full(count, step_index % 15 == 14))
        steps += [
            serialize_step(step, env_index) for step in (outcome, episodes.step) for env_index in range(count)
        ]
    return steps


@pytest.mark.parametrize(
    ("env_class", "setting_values"),
    [(Doom, {"scenario": "defend_the_center"}), (DoomMaze, {"task": "repeating", "layouts": 3})],
)
def test_engine_pool_replays_episode_after_crash(env_class, setting_values, kill_engines, caplog):
    signals = {0: signal.SIGKILL, 9: signal.SIGKILL, 25: signal.SIGSEGV}

    def send_scheduled_signal(step_index):
        if step_index in signals:
            kill_engines(signals[step_index])

    with make_env(env_class, count=2, threads=2, stack=2, **setting_values) as env:
        expected = collect_steps(env, 2, 35)
        kill_engines()  # detected by the next reset
        assert collect_steps(env, 2, 35, send_scheduled_signal) == expected
    assert len(caplog.messages) == 8
    assert all("was restarted" in message for message in caplog.messages)


@pytest.mark.parametrize("env_class", [Doom, DoomMaze])
@pytest.mark.parametrize("kill_count", [5, pytest.param(30, marks=pytest.mark.slow)])
def test_engine_pool_does_not_hang_when_engine_is_killed_mid_step(
    env_class, kill_count, kill_engines, caplog
):
    """About one kill in three finds the engine holding the lock of a message queue."""
    setting_values = {"layouts": 3} if env_class is DoomMaze else {}
    with make_env(env_class, **setting_values) as env:
        expected = collect_steps(env, 1, 20)
        for delay in np.random.default_rng(0).uniform(0, 0.02, kill_count):
            kill_timer = threading.Timer(delay, kill_engines)
            kill_timer.start()
            while kill_timer.is_alive():
                assert collect_steps(env, 1, 20) == expected
            time.sleep(0.01)
            assert collect_steps(env, 1, 20) == expected
    assert caplog.text.count("was restarted") == kill_count


def test_engine_pool_restart_does_not_change_training_or_evaluation(
    train, read_csv_rows, kill_engines, monkeypatch, caplog
):
    line = "agent=random env=vizdoom env.count=1 env.max_tics=80 steps=30 eval_episodes=1"
    expected = train(line)
    original_step = Doom.step
    call_indices = iter(range(1000))

    def step_with_kills(env, actions):
        if next(call_indices) in (15, 35):
            kill_engines()
        return original_step(env, actions)

    monkeypatch.setattr(Doom, "step", step_with_kills)
    actual = train(line)
    assert caplog.text.count("was restarted") == 2
    assert read_csv_rows(actual) == read_csv_rows(expected)
    assert actual.summary["evaluation"] == expected.summary["evaluation"]


def test_engine_pool_reports_repeated_crashes_in_one_line(tmp_path, kill_engines, monkeypatch, capsys):
    executable = tmp_path / "engine"
    original_step = Doom.step
    executable.write_text(f'#!/bin/sh\nexec "{vizdoom.exe_path}" "$@"\n')
    executable.chmod(0o700)
    wad = Path(vizdoom.scenarios_path, "basic.wad")
    config_path = tmp_path / "custom.cfg"
    config_path.write_text(
        f"doom_scenario_path = {wad}\nvizdoom_path = engine\navailable_buttons = {{ ATTACK }}"
    )

    def step_with_broken_engine(env, actions):
        executable.write_text("#!/bin/sh\nexit 1\n")
        kill_engines()
        return original_step(env, actions)

    monkeypatch.setattr(Doom, "step", step_with_broken_engine)
    arguments = [
        "agent=random",
        "env=vizdoom",
        f"env.scenario={config_path}",
        "env.count=1",
        f"out={tmp_path / 'run'}",
    ]
    assert main(["train", *arguments]) == 1
    error_lines = [line for line in capsys.readouterr().err.splitlines() if "ViZDoom" in line]
    assert len(error_lines) == 1
    assert "crashed again after 5 restarts" in error_lines[0]
