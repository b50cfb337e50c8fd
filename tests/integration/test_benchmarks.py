"""The benchmark scripts can be imported, and their shared runner trains each run once."""

import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PEER_MODULES = {"ddpg_speed", "maze_race", "peers", "ppo_speed"}  # these import Stable-Baselines3


@pytest.fixture
def runner():
    return SimpleNamespace(**runpy.run_path(BENCHMARKS / "runner.py"))


def test_benchmark_modules_import():
    modules = {path.stem for path in BENCHMARKS.glob("*.py")}
    if not find_spec("sb3_contrib"):
        modules -= PEER_MODULES
    # In this process, module names such as `safety` would collide with the test packages.
    command = [sys.executable, "-c", f"import {', '.join(sorted(modules))}"]
    process = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.slow
def test_train_and_compare_measures_runs_and_skips_finished_ones(runner, tmp_path):
    settings = f"agent=random {runner.CARTPOLE} device=cpu eval_episodes=1"
    rows = [
        runner.Row(tmp_path / "table", "short run", f"{settings} steps=40", [0], "episodes=2"),
        runner.Row(tmp_path / "table", "long run", f"{settings} steps=70", [3]),
    ]
    comparison = runner.train_and_compare({"table": rows}, tmp_path, jobs=2)["table"]
    assert {group.label: group.steps for group in comparison.groups} == {"short run": 40, "long run": 70}
    assert runner.find_finished_runs(tmp_path / "table", "long run") == [tmp_path / "table/long run 3"]
    measurements = runner.read_measurements(tmp_path / "table/short run 0")
    assert 0.05 < measurements["gigabytes"] < 5
    assert measurements["also"] > 0

    summary_file = tmp_path / "table/short run 0/summary.json"
    modification_time = summary_file.stat().st_mtime_ns
    runner.train_and_compare({"table": rows}, tmp_path, jobs=1)
    assert summary_file.stat().st_mtime_ns == modification_time


def test_train_and_compare_rejects_a_run_directory_without_measurements(runner, tmp_path):
    (tmp_path / "random 0").mkdir()
    row = runner.Row(tmp_path, "random", f"agent=random {runner.CARTPOLE}", [0])
    with pytest.raises(SystemExit, match=r"has no benchmark\.json"):
        runner.train_and_compare({"table": [row]}, tmp_path, jobs=1)
