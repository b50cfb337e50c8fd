"""Times ddn_sdrl with a full danger memory against dqn: python benchmarks/danger_speed.py [--out DIR]

Requires an idle machine, and the runs of `safety.py atari`. Copies of those runs are resumed one at a time.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from runner import find_finished_runs
from safety import GAMES, OUTPUT_DIRECTORY

import memrl


def measure_resumed_rate(run_directory: Path, steps: int, threads: int) -> float:
    """Resume a copy of a run for `steps` more steps, and return the steps per second."""
    before = json.loads((run_directory / "summary.json").read_bytes())
    overrides = {"steps": before["steps"] + steps, "threads": threads, "eval_episodes": 0}
    with tempfile.TemporaryDirectory() as copy_directory:
        shutil.copytree(run_directory, copy_directory, dirs_exist_ok=True)
        after = memrl.resume(copy_directory, overrides, quiet=True).summary
    return (after["steps"] - before["steps"]) / (after["seconds"] - before["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--steps", type=int, default=4096)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=OUTPUT_DIRECTORY)
    arguments = parser.parse_args()
    print("| Game | dqn | ddn_sdrl | Share |\n|---|---|---|---|")
    for game in arguments.games:
        runs = [find_finished_runs(arguments.out / game, row)[0] for row in ("dqn", "ddn_sdrl")]
        dqn_rate, safe_rate = (measure_resumed_rate(run, arguments.steps, arguments.threads) for run in runs)
        print(f"| {game} | {dqn_rate:.0f} | {safe_rate:.0f} | {safe_rate / dqn_rate:.0%} |", flush=True)


if __name__ == "__main__":
    main()
