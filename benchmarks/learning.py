"""Regenerates the tables of docs/results.md: python benchmarks/learning.py maze [--jobs 2] [--out DIR]

The runs are trained by `memrl.sweep`. Finished runs in --out are skipped, and interrupted ones are resumed.
With --jobs above 1, each run has one thread, and its duration is not that of an idle machine.
--rows selects rows of a table. `memrl compare DIR/TABLE --out REPORT` plots a table.
"""

from collections.abc import Iterable
from pathlib import Path

from runner import CARTPOLE, Row, build_parser, read_measurements, train_and_compare

from memrl.comparison import Group

SHORT_MAZE = "agent=nec env=vizdoom steps=50k"
PPO_WINDOW = "agent=ppo agent.memory=window"  # frmqn's memory with the other agents' learner
# The network, batch size and update ratio of pong_speed.py, on a task that takes a minute to learn.
BASIC_SCENARIO = (
    "env=vizdoom env.scenario=basic env.width=84 env.height=84 steps=12k "
    "agent.encoder=dqn agent.learn_from=1k agent.epsilon_from=1k agent.epsilon_until=5k"
)
CONVNET_AGENTS = {
    "dqn": f"agent=dqn {BASIC_SCENARIO} agent.embedding=512 agent.hidden=0 agent.learning_rate=3e-4 "
    "agent.horizon=1 agent.double=false agent.reward_clip=1 agent.discount=0.8 agent.epsilon=0.1 "
    "agent.target_every=250 agent.max_gradient=10",
    "nec_paper": f"agent=nec_paper {BASIC_SCENARIO}",
}
MAZE_AGENTS = ("neural_map", "ppo_lstm", "frmqn", "ppo")

TABLES = {
    "maze": {"nec": "agent=nec env=vizdoom", "random": "agent=random env=vizdoom steps=10k"},
    "ablation": {
        "nec": SHORT_MAZE,
        "without history": f"{SHORT_MAZE} agent.history=0",
        "without planning": f"{SHORT_MAZE} agent.plan_sweeps=0 agent.horizon=100",
        "without temporal contrast": f"{SHORT_MAZE} agent.key_loss=none",
    },
    "precision": {
        f"{agent} {precision}": f"{settings} agent.precision={precision}"
        for agent, settings in CONVNET_AGENTS.items()
        for precision in ("float32", "bfloat16")
    },
    "cartpole": {agent: f"agent={agent} {CARTPOLE}" for agent in ("nec", "mfec", "ppo")},
    "goal_search": {
        **{name: f"agent={name} env=goal_search" for name in (*MAZE_AGENTS, "dnc")},
        "window": f"{PPO_WINDOW} env=goal_search steps=4M agent.anneal_until=4M",
    },
    "i_maze": {agent: f"agent={agent} env=i_maze" for agent in ("frmqn", "drqn", "dqn")},
    "indicator": {
        **{name: f"agent={name} env=doom_maze" for name in MAZE_AGENTS},
        "window": f"{PPO_WINDOW} env=doom_maze steps=800k agent.anneal_until=800k",
    },
    "doom_tasks": {
        "labyrinth": "agent=nec env=doom_maze env.task=labyrinth env.layout=0",
        "repeating": "agent=neural_map env=doom_maze env.task=repeating",
        "repeating_longer": "agent=neural_map env=doom_maze env.task=repeating "
        "steps=1600k agent.anneal_until=1600k env.curriculum=1M",
        "minotaur": "agent=neural_map env=doom_maze env.task=minotaur",
    },
}
DEFAULT_SEED_COUNT = 3
SEED_COUNTS = {"maze": 5}
EXTRA_EVALUATIONS = {"indicator": "env.size=6 episodes=200"}


def _format_scores(group: Group, scores: Iterable[float | None]) -> str:
    format_spec = ".1%" if group.success else ",.0f"
    return " / ".join(format(score, format_spec) for score in scores)


def format_seed_scores(group: Group) -> str:
    """Format each run's success rate, or its return if the env has no success criterion."""
    scores = [result.success for result in group.results] if group.success else group.scores
    return _format_scores(group, scores)


def format_extra_scores(group: Group) -> str:
    """Format each run's score in `Row.extra_evaluation`."""
    measurements = [read_measurements(run.path) for run in group.runs]
    return _format_scores(group, [values["also"] for values in measurements if "also" in values])


def format_peak_memory(group: Group) -> str:
    return f"{max(read_measurements(run.path)['gigabytes'] for run in group.runs):.1f}"


def format_min_recall(group: Group) -> str:
    return f"{min(read_measurements(run.path)['recall'] for run in group.runs):.2f}"


COLUMNS = {"By seed": format_seed_scores, "Peak GB": format_peak_memory, "Lowest recall": format_min_recall}


def main() -> None:
    arguments = build_parser(__doc__, TABLES, Path("runs/benchmarks")).parse_args()
    tables = {}
    for table in arguments.tables:
        seeds = arguments.seeds or range(SEED_COUNTS.get(table, DEFAULT_SEED_COUNT))
        tables[table] = [
            Row(arguments.out / table, name, settings, seeds, EXTRA_EVALUATIONS.get(table))
            for name, settings in TABLES[table].items()
            if not arguments.rows or name in arguments.rows
        ]
    for table, comparison in train_and_compare(tables, arguments.out, arguments.jobs).items():
        columns = dict(COLUMNS)
        if table in EXTRA_EVALUATIONS:
            columns[EXTRA_EVALUATIONS[table]] = format_extra_scores
        print(f"\n## {table}\n\n{comparison.markdown(columns)}")


if __name__ == "__main__":
    main()
