"""Regenerates the continuous-control tables: python benchmarks/continuous.py mountain_car [--out DIR]

Each table consists of several sweeps into DIR/TABLE, so repeating the command skips the finished runs.
`memrl compare` then writes the plots to DIR/TABLE/report.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import memrl
from memrl.comparison import Group, Table

PAPER_SGDPG: dict[str, Any] = {"agent": "sgdpg", "agent.novelty": 0}
DDPG: dict[str, Any] = {"agent": "ddpg"}
AGENTS: list[dict[str, Any]] = [{"agent": "sgdpg"}, PAPER_SGDPG, DDPG]
CURVE_TASKS = {
    "env": "gym",
    "env.id": ["HalfCheetah-v5", "Hopper-v5"],
    "eval_every": "100k",
    "eval_episodes": 10,
}
OTHER_TASKS = {"env": "gym", "env.id": ["Ant-v5", "Swimmer-v5", "Walker2d-v5"], "eval_episodes": 10}

# Tuning used seeds 100 and above, and also 0 to 9 on mountain_car.
TABLES: dict[str, list[dict[str, Any]]] = {
    "mountain_car": [agent | {"env": "sparse", "seed": range(10, 20)} for agent in AGENTS],
    "sparse": [
        agent | {"env": "sparse", "env.task": ["pendulum", "point", "hopper"], "seed": range(3)}
        for agent in AGENTS
    ],
    "paper": [
        PAPER_SGDPG | CURVE_TASKS | {"env.id": "HalfCheetah-v5", "steps": "500k", "seed": range(3)},
        # Rollouts span complete episodes, as in ddpg. Shorter ones would never contain a late failure.
        PAPER_SGDPG
        | CURVE_TASKS
        | {"env.id": "Hopper-v5", "agent.rollout": 1000, "steps": "500k", "seed": range(3)},
        DDPG | CURVE_TASKS | {"steps": "2M", "seed": range(3)},
    ],
    "mujoco": [agent | OTHER_TASKS | {"steps": "100k"} for agent in (PAPER_SGDPG, DDPG)],
}


def format_seed_scores(group: Group) -> str:
    return " / ".join(f"{score:,.4g}" for score in group.scores)


def format_recent_mean(comparison: memrl.Comparison, group: Group) -> str:
    """Format the mean of the last three evaluations, because a single one on Hopper has a high variance."""
    curve = comparison.at(group.steps).curve(group.label, "evaluation", group.env)
    return f"{curve.values[:, -3:].mean():,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/continuous"))
    arguments = parser.parse_args()
    for table in arguments.tables:
        sweep_directory = arguments.out / table
        for grid in TABLES[table]:
            sweep = memrl.sweep(out=sweep_directory, jobs=arguments.jobs, **grid)
            if sweep.failed:
                raise SystemExit(f"{len(sweep.failed)} runs failed; see {sweep.failed[0].log}")
        comparison = memrl.compare(sweep_directory, out=sweep_directory / "report")
        comparisons = [comparison]
        columns: dict[str, Any] = {"By seed": format_seed_scores}
        if table == "paper":
            comparisons = [comparison.at("500k"), comparison.at("2M")]
            columns["Last three evaluations"] = partial(format_recent_mean, comparison)
        rows = [row for step_comparison in comparisons for row in step_comparison.table(columns).rows]
        print(Table(sorted(rows, key=lambda row: row["Env"])).markdown())


if __name__ == "__main__":
    main()
