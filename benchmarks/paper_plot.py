"""Plots a run of `atari.py paper` with the NEC paper's scores: python benchmarks/paper_plot.py pong"""

import argparse
from pathlib import Path

from atari import OUTPUT_DIRECTORY, TABLES
from runner import find_finished_runs

import memrl

LINE_STYLES = {"NEC": "-", "MFEC": "--", "DQN": ":"}  # by published agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=TABLES["paper"].games)
    parser.add_argument("--out", type=Path, default=OUTPUT_DIRECTORY)
    parser.add_argument("--images", type=Path, default=Path("docs/images"))
    arguments = parser.parse_args()
    runs = find_finished_runs(arguments.out / "paper" / arguments.game, "nec_paper")
    if not runs:
        parser.error(f"{arguments.out} has no finished run on {arguments.game}; run `atari.py paper` first")
    comparison = memrl.compare(runs)
    curve = comparison.curve(comparison.groups[0].label, "evaluation")
    print(dict(zip(curve.steps.tolist(), curve.values.mean(0).round(1).tolist(), strict=True)))
    figure = comparison.plot("evaluation")
    (axes,) = figure.axes
    for reference in comparison.atari:
        if reference.label in LINE_STYLES and reference.score is not None:
            label = f"The paper's {reference.label} at 2.5M"
            axes.axhline(reference.score, color="grey", linestyle=LINE_STYLES[reference.label], label=label)
            print(label, reference.score)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.05))
    figure.savefig(arguments.images / f"nec_paper_{arguments.game}.png", dpi=100)


if __name__ == "__main__":
    main()
