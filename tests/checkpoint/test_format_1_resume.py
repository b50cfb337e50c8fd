"""Every format-1 run resumes with the episodes that memrl 0.6.0 logged for it on the CPU.

resumed_episodes.json maps each run to its new total `steps` and to the [step, return, length] of each episode
after the checkpoint. Never regenerate it: a mismatch means that the migration or the training has changed.
"""

import csv
import json
import shutil

import pytest
from helpers.runs import FORMAT_1_DIRECTORY, FORMAT_1_NAMES

import memrl


def read_episodes(run_directory):
    with (run_directory / "episodes.csv").open(newline="") as file:
        return [(int(row["step"]), float(row["return"]), int(row["length"])) for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_format_1_run_resumes_with_recorded_episodes(name, tmp_path):
    recorded = json.loads((FORMAT_1_DIRECTORY / "resumed_episodes.json").read_bytes())[name]
    run_directory = shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / name)
    expected = read_episodes(run_directory) + [
        (step, pytest.approx(episode_return), length) for step, episode_return, length in recorded["episodes"]
    ]

    memrl.resume(
        run_directory, steps=recorded["steps"], device="cpu", eval_every=0, eval_episodes=0, quiet=True
    )

    assert read_episodes(run_directory) == expected
