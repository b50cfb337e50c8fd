"""`memrl.compare` and the `compare` command, end to end."""

import subprocess
import sys

import numpy as np
import pytest
from helpers.comparison import EPISODES, read_csv_rows
from helpers.runs import FORMAT_1_DIRECTORY
from PIL import Image

import memrl
from memrl.cli import main


def test_comparison_at_uses_evaluation_at_that_step(write_run, runs_directory):
    write_run(0, 9.0, evaluations=[(504, 1.0), (1000, 9.0)])
    write_run(1, 3.0, steps=500, episodes=EPISODES[:2])
    unfinished = write_run(2, None, steps=4000, trained_steps=1000, evaluations=[(500, 5.0)])
    evaluated_later = write_run(3, evaluations=[(510, 7.0)])

    comparison = memrl.compare(runs_directory).at("0.5k")

    (group,) = comparison.groups
    assert group.scores == [1, 3, 5]
    assert group.failures.value == 1
    assert group.seconds == pytest.approx(5, rel=0.01)
    assert comparison.notes[:2] == [
        f"{unfinished} is unfinished, but has reached step 500.",
        f"Left out {evaluated_later}: no evaluation at step 500; its nearest is at 510.",
    ]
    assert comparison.curve("dqn").steps[-1] == 500
    assert memrl.compare(runs_directory, at=500).rows() == comparison.rows()


@pytest.mark.usefixtures("stub_plots")
@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "required"),
        ("missing", "missing is not a directory"),
        ("runs empty", "empty contains no run directory"),
        ("runs --at soon", "at=soon: expected a number"),
        ("runs --at 7", "no run can be compared. Left out runs/run00: no evaluation at step 7"),
        ("runs --out runs/run00/config.yaml", "cannot write to"),
        ("runs --out=", "name is empty"),
    ],
)
def test_compare_command_reports_invalid_input_in_one_line(
    write_run, tmp_path, monkeypatch, capsys, command_line, message
):
    write_run()
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    assert main(["compare", *command_line.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_compare_command_without_out_writes_nothing_and_imports_no_torch_or_user_code(write_run, tmp_path):
    (tmp_path / "untrusted.py").write_text("raise SystemExit('imported')")
    write_run(agent={"name": f"{tmp_path}/untrusted.py:Agent"}, env={"id": "untrusted:Env-v0"})
    original_paths = set(tmp_path.rglob("*"))
    code = (
        "import sys; from memrl.cli import main; "
        "assert main() == 0; assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )

    command = [sys.executable, "-c", code, "compare", "runs", FORMAT_1_DIRECTORY]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)

    assert "untrusted.py:Agent" in output
    assert "ddn_sdrl danger=network" in output
    assert "Left out" not in output
    assert set(tmp_path.rglob("*")) == original_paths


def test_compare_command_on_trained_runs(train, tmp_path, capsys):
    command_line = "agent=random env=gym steps=400 eval_every=200 eval_episodes=3"
    runs = [train(f"{command_line} seed={seed}") for seed in range(2)]
    out = tmp_path / "out"
    assert memrl.compare(runs).groups[0].scores == [run.summary["evaluation"]["return_mean"] for run in runs]

    assert main(["compare", *(str(run.path) for run in runs), "--out", str(out)]) == 0

    assert "CartPole-v1" in capsys.readouterr().out
    (row,) = read_csv_rows(out / "comparison.csv")
    mean_failures = np.mean([run.summary["failures"] for run in runs])
    assert mean_failures > 0
    assert float(row["failures"]) == mean_failures
    assert [Image.open(file).format for file in out.glob("*.png")] == ["PNG"] * 6
