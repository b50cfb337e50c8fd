"""How a sweep matches its trials to the runs that are already in its directory."""

import shutil

import pytest
from helpers.runs import FORMAT_1_DIRECTORY, FORMAT_1_NAMES
from helpers.sweeps import CORRIDOR_ARGUMENTS, list_trained_runs

import memrl
from memrl.sweeps.run_directories import assign_run_directories, find_existing_runs, is_run_finished
from memrl.sweeps.trials import resolve_trials

STUB_AGENT = "helpers.components:StubAgent"
# The sweep that produces format-1/ddpg, whose config.yaml has `polyak` instead of `tau`.
DDPG_GRID = {
    "agent.hidden": [[8, 8]],
    "agent.batch": 8,
    "agent.learn_from": 20,
    "agent.replay": 500,
    "agent.update_every": 2,
    "agent.burst": 50,
    "env.count": 2,
    "env.task": "point",
    "steps": 120,
    "eval_episodes": 0,
    "threads": 1,
    "device": "cpu",
}


def test_sweep_with_wider_grid_reuses_existing_runs(run_sweep):
    assert list_trained_runs(run_sweep("agent=random seed=0 env.length=8")) == ["random-Corridor-seed0"]
    assert list_trained_runs(run_sweep(f"agent=random,{STUB_AGENT} seed=0")) == ["StubAgent-Corridor-seed0"]

    wider_sweep = run_sweep("agent=random seed=0,1 env.length=8,9")
    assert wider_sweep.runs[0].path.name == "random-Corridor-seed0"
    assert list_trained_runs(wider_sweep) == [
        "random-Corridor-length_9-seed0",
        "random-Corridor-length_8-seed1",
        "random-Corridor-length_9-seed1",
    ]
    assert wider_sweep.runs[1].settings == {"seed": "0", "env.length": "9"}
    assert list_trained_runs(run_sweep("agent=random seed=1,0 env.length=9,8 checkpoint_seconds=5")) == []


def test_sweep_does_not_modify_other_runs_or_files(run_sweep, tmp_path):
    other_run = run_sweep("agent=random env.length=5").runs[0].path
    original_config = (other_run / "config.yaml").read_text()
    user_file = tmp_path / "out/StubAgent-Corridor-seed0/notes.txt"
    user_file.parent.mkdir()
    user_file.write_text("notes")

    sweep = run_sweep(f"agent=random,{STUB_AGENT}")

    assert len(list_trained_runs(sweep)) == 2
    assert {run.path for run in sweep.runs}.isdisjoint({other_run, user_file.parent})
    assert (other_run / "config.yaml").read_text() == original_config
    assert list(user_file.parent.iterdir()) == [user_file]
    assert list_trained_runs(run_sweep(f"agent=random,{STUB_AGENT}")) == []


def test_sweep_with_more_steps_extends_run_only_if_unambiguous(run_sweep, train, read_csv_rows):
    (original,) = run_sweep("agent=random").runs
    (extended,) = run_sweep("agent=random steps=80").runs
    assert extended.path == original.path
    assert extended.summary["steps"] == 80
    assert read_csv_rows(extended) == read_csv_rows(
        train(" ".join(["agent=random", *CORRIDOR_ARGUMENTS, "steps=80"]))
    )
    assert list_trained_runs(run_sweep("agent=random steps=20,80")) == ["random-Corridor-steps_20-seed0"]
    assert list_trained_runs(run_sweep("agent=random steps=100")) == ["random-Corridor-steps_100-seed0"]


def test_sweep_finishes_interrupted_runs(run_sweep, read_csv_rows):
    runs = run_sweep("agent=random seed=0..3").runs
    expected = [(read_csv_rows(run), run.summary["evaluation"]) for run in runs]
    # Killed before the first checkpoint.
    shutil.rmtree(runs[0].path / "checkpoints")
    (runs[0].path / "summary.json").unlink()
    # Killed before the final evaluation.
    (runs[1].path / "summary.json").write_text('{"steps": 40, "evaluation": null}')
    # Killed while writing config.yaml.
    shutil.rmtree(runs[2].path)
    runs[2].path.mkdir()
    (runs[2].path / "config.partial").touch()

    assert list_trained_runs(run_sweep("agent=random seed=0..3")) == [run.path.name for run in runs[:3]]
    assert [(read_csv_rows(run), run.summary["evaluation"]) for run in runs] == expected


def test_sweep_matches_run_whose_string_setting_parses_as_number(tmp_path):
    (trial,) = resolve_trials({"agent": "random", "env": "gym", "env.options": {"code": "1e3"}})
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text(trial.config.to_yaml())
    assert assign_run_directories([trial], tmp_path, find_existing_runs(tmp_path)) == [tmp_path / "run"]


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_assign_run_directories_matches_format_1_run(name):
    run_directory = FORMAT_1_DIRECTORY / name
    (trial,) = resolve_trials({"config": [str(run_directory)]})
    existing_runs = find_existing_runs(FORMAT_1_DIRECTORY)
    assert assign_run_directories([trial], FORMAT_1_DIRECTORY, existing_runs) == [run_directory]
    assert is_run_finished(run_directory, trial.settings)


@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_sweep_finishes_format_1_run(tmp_path, has_checkpoint):
    run_directory = shutil.copytree(FORMAT_1_DIRECTORY / "ddpg", tmp_path / "ddpg-sparse-seed0")
    assert "polyak" in (run_directory / "config.yaml").read_text()
    (run_directory / "summary.json").unlink()
    if not has_checkpoint:
        shutil.rmtree(run_directory / "checkpoints")

    (run,) = memrl.sweep("ddpg", "sparse", DDPG_GRID, out=tmp_path, quiet=True).runs

    assert run.path == run_directory
    assert run.error is None
    assert run.summary["steps"] == 120
    assert list_trained_runs(memrl.sweep("ddpg", "sparse", DDPG_GRID, out=tmp_path, quiet=True)) == []
