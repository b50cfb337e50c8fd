"""Plots failures and returns from the runs of safety.py: python benchmarks/safety_plot.py [--out DIR]"""

import argparse
from pathlib import Path

from runner import find_finished_runs
from safety import OUTPUT_DIRECTORY

import memrl

TASKS = ("cartpole", "lava_gap", "small_hazard", "hazard")
LABEL_BY_ROW = {"dqn": "dqn", "failure_reward": "dqn with the failure reward", "ddn_sdrl": "ddn_sdrl"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=OUTPUT_DIRECTORY)
    parser.add_argument("--image", type=Path, default=Path("docs/images/safety.png"))
    arguments = parser.parse_args()
    labeled_runs = []
    for task in TASKS:
        for row, label in LABEL_BY_ROW.items():
            runs = find_finished_runs(arguments.out / task, row)
            if not runs:
                parser.error(
                    f"{arguments.out / task} has no finished run of {row}; run `safety.py {task}` first"
                )
            labeled_runs.append({label: runs})
    comparison = memrl.compare(*labeled_runs)
    print(comparison)
    comparison.plot("failures", "return").savefig(arguments.image, dpi=100)


if __name__ == "__main__":
    main()
