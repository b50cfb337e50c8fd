"""Verify that a code change does not alter training, by comparing seeded runs with recorded ones.

    python benchmarks/regression.py record DIRECTORY [CASE ...]    # before the change
    python benchmarks/regression.py check DIRECTORY [CASE ...]     # after it, on the same machine

`record` trains each case into DIRECTORY/CASE/initial, and resumes a copy in DIRECTORY/CASE/resumed.
`check` repeats the training, resumes its own run and a copy of the recorded one, and requires all logs to be
exactly equal, except for wall-clock columns. Only the public API is used, so any release can record.
"""

import argparse
import csv
import json
import re
import shutil
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import memrl

LOG_FILES = ("episodes.csv", "evaluations.csv", "metrics.jsonl")
WALL_CLOCK_COLUMNS = {"seconds", "steps_per_second"}


@dataclass(frozen=True)
class Case:
    """`settings` holds KEY=VALUE pairs, of which the last for a key applies. Resuming doubles `steps`.

    In a value, `{examples}` is the examples directory, and `{docs}` is a module that contains the code block
    of the documentation that defines `documented_class`.
    """

    settings: str
    steps: int = 240
    documented_class: str | None = None


CARTPOLE = "env=gym env.id=CartPole-v1 env.count=4"
FROZEN_LAKE = "env=gym env.id=FrozenLake-v1 env.options.is_slippery=false env.count=4"
I_MAZE = "env=i_maze env.count=4 env.max_steps=25"
GOAL_SEARCH = "env=goal_search env.count=4 env.max_steps=25"
ATARI = "env=atari env.game=alien env.count=2 env.frame_skip=8 env.max_frames=280"
VIZDOOM = "env=vizdoom env.count=2 env.max_tics=200 env.threads=1"
DOOM_MAZE = "env=doom_maze env.count=2 env.size=3 env.smallest=2 env.curriculum=300 env.threads=1"
POINT = "env=sparse env.task=point"
NO_EVALUATION = "eval_every=0 eval_episodes=0"  # each evaluation starts new emulators, which is slow

NETWORK = "agent.embedding=16 agent.hidden=16"
EPSILON = "agent.epsilon_from=40 agent.epsilon_until=160"
PPO = f"{NETWORK} agent.rollout=64 agent.sequence=8 agent.batch=32 agent.epochs=2"
DQN = (
    f"{NETWORK} {EPSILON} agent.replay=200 agent.batch=16 agent.learn_from=40 agent.update_every=12 "
    "agent.target_every=60 agent.anneal_until=400"
)
RECURRENT_DQN = f"{DQN} agent.sequence=8 agent.burn_in=2 agent.horizon=3"
WINDOW = "agent.memory.size=8 agent.memory.length=5"
NEURAL_MAP = "agent.memory.cells=3 agent.memory.channels=4 agent.memory.filters=2"
EPISODIC = "agent.key_size=8 agent.neighbours=4 agent.replay=200 agent.capacity=40 agent.write_every=8"
NEC = f"{EPISODIC} agent.round_every=60 agent.epsilon_from=60 agent.epsilon_until=60"
TEMPORAL_NEC = f"{NEC} agent.key_loss=temporal agent.temporal_updates=3 agent.batch=16"
PAPER_NEC = f"{EPISODIC} {EPSILON} agent.horizon=5 agent.learn_from=40 agent.batch=8 agent.update_every=8"
DDPG = "agent.hidden=[16,16] agent.batch=16 agent.learn_from=40 agent.update_every=6 agent.replay=300"
SGDPG = f"{DDPG} agent.rollout=20 agent.explorer_rollout=40 agent.trial_updates=3 agent.novelty_updates=2"

CASES = {
    "random": Case(f"agent=random {CARTPOLE}"),
    "mfec": Case(f"agent=mfec {CARTPOLE} {EPISODIC}"),
    "mfec_frozen_lake": Case(f"agent=mfec {FROZEN_LAKE} {EPISODIC}"),
    "nec": Case(f"agent=nec {CARTPOLE} {NEC}"),
    "nec_ivf": Case(
        f"agent=nec {CARTPOLE} {NEC} env.count=8 agent.index=ivf agent.capacity=400 agent.replay=2000 "
        "agent.round_every=400 agent.plan_sweeps=5",
        steps=1200,
    ),
    "nec_torch_index": Case(f"agent=nec {CARTPOLE} {NEC} agent.index=torch agent.kernel=gaussian"),
    "nec_atari": Case(f"agent=nec {ATARI} {NEC} agent.horizon=10 agent.routes=3 eval_episodes=1", steps=160),
    "nec_vizdoom": Case(f"agent=nec {VIZDOOM} {TEMPORAL_NEC} agent.history=3 eval_episodes=1", steps=160),
    "nec_doom_maze": Case(f"agent=nec {DOOM_MAZE} {TEMPORAL_NEC} agent.history=3 eval_episodes=1"),
    "nec_paper": Case(f"agent=nec_paper {CARTPOLE} {PAPER_NEC} agent.learning_rate=0.001"),
    "nec_paper_atari": Case(
        f"agent=nec_paper {ATARI} {PAPER_NEC} agent.update_every=16 {NO_EVALUATION}", steps=80
    ),
    "dqn": Case(f"agent=dqn {CARTPOLE} {DQN} agent.priority=0.6"),
    "dqn_atari": Case(f"agent=dqn {ATARI} {DQN} agent.batch=8 {NO_EVALUATION}", steps=80),
    "dueling_dqn": Case(f"agent=dueling_dqn {CARTPOLE} {DQN} agent.priority=0"),
    "drqn": Case(f"agent=drqn {CARTPOLE} {RECURRENT_DQN} agent.memory.size=8 agent.priority=0.6"),
    "mqn": Case(f"agent=mqn {I_MAZE} {RECURRENT_DQN} {WINDOW}"),
    "rmqn": Case(f"agent=rmqn {I_MAZE} {RECURRENT_DQN} {WINDOW}"),
    "frmqn": Case(f"agent=frmqn {GOAL_SEARCH} {RECURRENT_DQN} {WINDOW}"),
    "ddn_dnd": Case(f"agent=ddn_sdrl {CARTPOLE} {DQN} agent.danger=dnd agent.danger_capacity=30"),
    "ddn_network": Case(f"agent=ddn_sdrl {CARTPOLE} {DQN} agent.danger=network agent.base=dueling_dqn"),
    "ddn_drqn": Case(f"agent=ddn_sdrl {CARTPOLE} {RECURRENT_DQN} agent.base=drqn"),
    "ppo": Case(f"agent=ppo {CARTPOLE} {PPO}"),
    "ppo_lstm": Case(f"agent=ppo_lstm {CARTPOLE} {PPO} agent.memory.size=8"),
    "ppo_gru": Case(f"agent=ppo {I_MAZE} {PPO} agent.memory=gru agent.memory.size=8"),
    "ppo_trace": Case(f"agent=ppo {CARTPOLE} {PPO} agent.memory=trace"),
    "dnc": Case(f"agent=dnc {GOAL_SEARCH} {PPO} agent.memory.size=8 agent.memory.slots=4"),
    "neural_map": Case(f"agent=neural_map {GOAL_SEARCH} {PPO} {NEURAL_MAP}"),
    "neural_map_doom_maze": Case(
        f"agent=neural_map {DOOM_MAZE} {PPO} {NEURAL_MAP} agent.memory.ego=true agent.memory.key_value=true "
        f"agent.memory.write=hard {NO_EVALUATION}"
    ),
    "multiple_memories": Case(
        f"agent=neural_map {GOAL_SEARCH} {PPO} {NEURAL_MAP} agent.memories.recent=lstm "
        "agent.memories.recent.size=8 agent.memories.attention=window agent.memories.attention.size=8"
    ),
    "ddpg": Case(f"agent=ddpg {POINT} {DDPG} env.count=2", steps=400),
    "ddpg_pendulum": Case(f"agent=ddpg env=gym env.id=Pendulum-v1 env.max_steps=30 env.count=2 {DDPG}"),
    "sgdpg": Case(f"agent=sgdpg {POINT} {SGDPG} agent.capacity=100"),
    "example_episodic_dqn": Case(f"agent={{examples}}/episodic_dqn.py:EpisodicDQN {CARTPOLE} {DQN}"),
    "example_safe_nec": Case(f"agent={{examples}}/safe_nec.py:SafeNEC {CARTPOLE} {NEC}"),
    "example_curious_map": Case(f"config={{examples}}/curious_map.yaml env.count=4 env.max_steps=25 {PPO}"),
    "example_highlights": Case(
        f"agent=dqn {I_MAZE} {RECURRENT_DQN} agent.memory={{examples}}/highlights.py:Highlights"
    ),
    "docs_agent": Case(f"agent={{docs}}:Bandit {CARTPOLE}", documented_class="Bandit"),
    "docs_encoder": Case(f"agent=ppo {CARTPOLE} {PPO} agent.encoder={{docs}}:Wide", documented_class="Wide"),
    "docs_memory": Case(f"agent=ppo {I_MAZE} {PPO} agent.memory={{docs}}:Peak", documented_class="Peak"),
}


class MismatchError(Exception):
    """A log differs from the recorded one."""


def find_code_block(docs_directory: Path, class_name: str) -> str:
    for page in sorted(docs_directory.rglob("*.md")):
        for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
            if f"class {class_name}(" in block:
                return block
    raise LookupError(f"no code block in {docs_directory} defines the class {class_name}")


def train_case(case: Case, case_directory: Path, examples_directory: Path) -> None:
    """Train into `case_directory`/initial."""
    case_directory.mkdir(parents=True)
    docs_module = case_directory / "documented.py"
    if case.documented_class:
        source = find_code_block(examples_directory.parent / "docs", case.documented_class)
        docs_module.write_text(source, encoding="utf-8")
    settings: dict[str, Any] = {
        "steps": case.steps,
        "seed": 1,
        "device": "cpu",
        "threads": 1,
        "log_every": case.steps // 10,
        "eval_every": case.steps,
        "eval_episodes": 2,
    } | {
        key: value.format(examples=examples_directory, docs=docs_module)
        for key, value in (pair.split("=", 1) for pair in case.settings.split())
    }
    agent, env = settings.pop("agent", None), settings.pop("env", None)
    memrl.train(agent, env, settings, out=case_directory / "initial", quiet=True)


def resume_copy(case: Case, run_directory: Path, output_directory: Path) -> None:
    shutil.copytree(run_directory, output_directory)
    memrl.resume(output_directory, steps=2 * case.steps, trust=True, quiet=True)


def read_log(path: Path) -> list[dict[str, str]]:
    """Return the rows without wall-clock columns. Values are strings, so that NaN equals NaN."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)
        return [{key: str(row[key]) for key in row.keys() - WALL_CLOCK_COLUMNS} for row in rows]


def compare_logs(expected_directory: Path, actual_directory: Path) -> None:
    """Raise `MismatchError` for the first row that differs."""
    for name in LOG_FILES:
        expected_rows, actual_rows = read_log(expected_directory / name), read_log(actual_directory / name)
        rows = zip_longest(expected_rows, actual_rows, fillvalue=dict[str, str]())
        for row_number, (expected, actual) in enumerate(rows, 1):
            if differences := [
                f"{key} is {actual.get(key)}, expected {expected.get(key)}"
                for key in sorted(expected.keys() | actual.keys())
                if actual.get(key) != expected.get(key)
            ]:
                location = f"{actual_directory.name}/{name}, row {row_number}"
                raise MismatchError(f"{location}: {'; '.join(differences)}")


def record_case(case: Case, case_directory: Path, examples_directory: Path) -> None:
    train_case(case, case_directory, examples_directory)
    resume_copy(case, case_directory / "initial", case_directory / "resumed")


def check_case(case: Case, case_directory: Path, examples_directory: Path) -> None:
    if not (case_directory / "resumed").is_dir():
        raise FileNotFoundError(f"{case_directory} contains no recording")
    with tempfile.TemporaryDirectory(prefix="memrl-regression-") as temporary_directory:
        output_directory = Path(temporary_directory, case_directory.name)
        train_case(case, output_directory, examples_directory)
        compare_logs(case_directory / "initial", output_directory / "initial")
        for name, source in ("resumed_from_recording", case_directory), ("resumed", output_directory):
            resume_copy(case, source / "initial", output_directory / name)
            compare_logs(case_directory / "resumed", output_directory / name)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"cases: {' '.join(CASES)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=("record", "check"))
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="location of the recorded runs")
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help="default: all cases")
    parser.add_argument(
        "--examples",
        type=Path,
        default=Path(__file__).parents[1] / "examples",
        metavar="DIRECTORY",
        help="the examples to train; documented classes are read from its sibling docs/ (default: examples/)",
    )
    arguments = parser.parse_intermixed_args()
    run_case = record_case if arguments.command == "record" else check_case
    names, failure_count = arguments.cases or list(CASES), 0
    for name in names:
        start_time, status = time.perf_counter(), "ok"
        try:
            run_case(CASES[name], arguments.directory.resolve() / name, arguments.examples.resolve())
        except Exception as error:
            if not isinstance(error, MismatchError):
                traceback.print_exc()
            status = f"FAILED {type(error).__name__}: {error}"
            failure_count += 1
        print(f"{name:<22} {time.perf_counter() - start_time:5.1f} s  {status}", flush=True)
    print(f"{len(names) - failure_count} of {len(names)} cases passed with {Path(memrl.__file__).parent}")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
