"""Times the commands that must not import torch: python benchmarks/startup_speed.py"""

import statistics
import subprocess
import sys
import timeit
from functools import partial

REPEATS = 9


def main() -> None:
    print("| Command | Median seconds |\n|---|---|")
    for argument in "--help", "list":
        command = [sys.executable, "-m", "memrl", argument]
        run_command = partial(subprocess.run, command, check=True, capture_output=True)
        durations = timeit.repeat(run_command, repeat=REPEATS, number=1)
        print(f"| memrl {argument} | {statistics.median(durations):.2f} |")


if __name__ == "__main__":
    main()
