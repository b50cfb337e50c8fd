"""Runs the speed benchmarks: python benchmarks/speed.py [PART ...]

Requires `pip install '.[peers]'` and an idle machine. Each PART runs PART_speed.py, which has more options.
"""

import argparse
import subprocess
import sys
from pathlib import Path

PARTS = ("pong", "search", "loop", "startup", "ppo", "ddpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parts = parser.parse_args().parts or PARTS
    unknown_parts = set(parts) - set(PARTS)
    if unknown_parts:
        parser.error(f"unknown part {min(unknown_parts)}; choose from {', '.join(PARTS)}")
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{part}_speed.py")], check=True)


if __name__ == "__main__":
    main()
