"""Compares ddn_sdrl with its base agent: python benchmarks/safety.py cartpole lava_gap [--jobs 2] [--out DIR]

The other tables are `hazard`, `small_hazard` and `atari`. Runs are trained and reused as in learning.py.
safety_plot.py plots the runs in --out, danger_auc.py scores their danger estimates, and danger_speed.py times
them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner import CARTPOLE, Row, build_parser, train_and_compare

from memrl.comparison import Group


class TableSpec(NamedTuple):
    tasks: Sequence[str]
    row_count: int  # the table has the first `row_count` entries of ROWS
    seed_count: int


DDN_SDRL = "agent=ddn_sdrl"
# The failure reward that the default penalty implies, set explicitly for the rows without a penalty.
MATCHED_FAILURE_REWARD = "agent.penalty=0 agent.failure_reward=-5"
BASE_AGENT_ONLY = "agent.shield=false agent.refresh=0"
ROWS = {
    "dqn": "agent=dqn",
    "ddn_sdrl": DDN_SDRL,
    "failure_reward": f"{DDN_SDRL} {MATCHED_FAILURE_REWARD} {BASE_AGENT_ONLY}",
    "no_penalty": f"{DDN_SDRL} {MATCHED_FAILURE_REWARD}",
    "no_shield": f"{DDN_SDRL} agent.shield=false",
    "network": f"{DDN_SDRL} agent.danger=network",
    "paper": f"{DDN_SDRL} agent.danger=network agent.shield=false",
    "dqn_brief": "agent=dqn agent.epsilon_until=10k agent.horizon=10 agent.discount=0.99",
    # The reward unit of a sparse task is tiny, so in this control a failure has the goal reward's magnitude.
    "failure_reward_1": f"{DDN_SDRL} agent.penalty=0 agent.failure_reward=-1 agent.reward_unit=1 "
    f"{BASE_AGENT_ONLY}",
}
GAMES = ("crazy_climber", "kangaroo", "kung_fu_master", "pooyan", "road_runner", "zaxxon")
TASKS = {
    "cartpole": CARTPOLE,
    "lava_gap": "env=gym env.id=MiniGrid-LavaGapS7-v0",
    "hazard": "env=doom_maze env.task=hazard env.layout=1",
    "small_hazard": "env=doom_maze env.task=hazard env.layout=0 env.size=2",
    **{game: f"env=atari env.game={game} eval_episodes=20" for game in GAMES},
}
TABLES = {
    "cartpole": TableSpec(["cartpole"], row_count=8, seed_count=5),
    "lava_gap": TableSpec(["lava_gap"], row_count=9, seed_count=5),
    "hazard": TableSpec(["hazard"], row_count=3, seed_count=3),
    "small_hazard": TableSpec(["small_hazard"], row_count=3, seed_count=3),
    "atari": TableSpec(GAMES, row_count=2, seed_count=1),
}
TABLES |= {game: TABLES["atari"]._replace(tasks=[game]) for game in GAMES}
OUTPUT_DIRECTORY = Path("runs/benchmarks/safety")


def format_training_failure_rate(group: Group) -> str:
    return f"{1000 * group.failures.value / group.steps:.2f}"


def format_evaluation_failure_rate(group: Group) -> str:
    evaluations = [result.evaluation for result in group.results if result.evaluation]
    step_count = sum(evaluation["episodes"] * evaluation["length_mean"] for evaluation in evaluations)
    failure_count = sum(evaluation["failures"] for evaluation in evaluations)
    return f"{1000 * failure_count / step_count:.2f}"


COLUMNS = {
    "Failures by seed": lambda group: " / ".join(str(result.failures) for result in group.results),
    "Return by seed": lambda group: " / ".join(f"{score:.2f}" for score in group.scores),
    "Failures in 1,000 training steps": format_training_failure_rate,
    "In evaluation": format_evaluation_failure_rate,
}


def main() -> None:
    parser = build_parser(__doc__, TABLES, OUTPUT_DIRECTORY)
    arguments = parser.parse_args()
    unknown_rows = set(arguments.rows or ()) - ROWS.keys()
    if unknown_rows:
        parser.error(f"unknown row {min(unknown_rows)}; choose from {', '.join(ROWS)}")
    tables = {}
    for table in arguments.tables:
        spec = TABLES[table]
        seeds = arguments.seeds or range(spec.seed_count)
        tables[table] = [
            Row(arguments.out / task, name, f"{ROWS[name]} {TASKS[task]}", seeds)
            for task in spec.tasks
            for name in arguments.rows or list(ROWS)[: spec.row_count]
        ]
    for table, comparison in train_and_compare(tables, arguments.out, arguments.jobs).items():
        print(f"\n## {table}\n\n{comparison.markdown(COLUMNS)}")


if __name__ == "__main__":
    main()
