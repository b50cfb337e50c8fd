"""Regenerates the Atari tables: python benchmarks/atari.py 100k [--rows nec] [--games pong] [--jobs 2]

`100k` and `sticky` train on the eight development games. `paper` trains `nec_paper` for 1M steps on two.
Finished runs in --out are skipped, and interrupted ones are resumed.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from learning import COLUMNS, format_extra_scores
from runner import Row, build_parser, read_measurements, train_and_compare

from memrl.comparison.atari import normalize_scores


class TableSpec(NamedTuple):
    settings_by_row: dict[str, str]
    games: Sequence[str]
    seeds: Sequence[int]


OUTPUT_DIRECTORY = Path("runs/atari")
GAMES = ("ms_pacman", "pong", "road_runner", "kung_fu_master", "frostbite", "qbert", "kangaroo", "alien")
AGENTS = {agent: f"agent={agent} env=atari steps=100k" for agent in ("nec", "mfec", "dqn")}
PAPER_NEC = "agent=nec_paper env=atari steps=1M eval_every=100k eval_episodes=10 agent.precision=auto"
DND_ONLY_EVALUATION = "agent.eval_retrace=false episodes=10"
SEEDS = (2, 3, 4)  # seeds 0 and 1 were used during the design of `nec`

TABLES = {
    "100k": TableSpec(AGENTS, GAMES, SEEDS),
    "sticky": TableSpec({"nec": f"{AGENTS['nec']} env.sticky=0.25"}, GAMES, SEEDS),
    "paper": TableSpec({"nec_paper": PAPER_NEC}, GAMES[:2], [0]),
}


def compute_normalized_extra_score(row: Row) -> float:
    """Return the human-normalized score of a row's extra evaluation, averaged over seeds."""
    scores = [read_measurements(run_directory)["also"] for run_directory in row.run_directories.values()]
    return normalize_scores(row.directory.name, scores).mean()


def main() -> None:
    parser = build_parser(__doc__, TABLES, OUTPUT_DIRECTORY)
    parser.add_argument("--games", nargs="+", choices=GAMES)
    arguments = parser.parse_args()
    tables = {}
    for table in arguments.tables:
        spec = TABLES[table]
        tables[table] = [
            Row(
                arguments.out / table / game,
                name,
                f"{settings} env.game={game}",
                arguments.seeds or spec.seeds,
                DND_ONLY_EVALUATION if (table, name) == ("100k", "nec") else None,
            )
            for name, settings in spec.settings_by_row.items()
            if not arguments.rows or name in arguments.rows
            for game in arguments.games or spec.games
        ]
    for table, comparison in train_and_compare(tables, arguments.out, arguments.jobs).items():
        print(f"\n## {table}\n\n{comparison.markdown(COLUMNS | {DND_ONLY_EVALUATION: format_extra_scores})}")
        scores = [compute_normalized_extra_score(row) for row in tables[table] if row.extra_evaluation]
        if scores:
            print(f"\nWith {DND_ONLY_EVALUATION}: median {np.median(scores):.2f}, mean {np.mean(scores):.2f}")


if __name__ == "__main__":
    main()
