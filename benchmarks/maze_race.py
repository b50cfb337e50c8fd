"""Measures the training time to 80% success on MyWayHome: python benchmarks/maze_race.py [--rows nec dqn]

Compares `nec` with Stable-Baselines3. All use memrl's env, with the same pixels, actions and frame skip.
The time includes opening the env, and excludes evaluations. A row can have overrides, as in
`dqn:n_steps=10,stack=2` or `nec:agent.history=8`.
"""

import argparse
import re
import statistics
import tempfile
import time
from ast import literal_eval
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from peers import EncoderAdapter, PolicyAdapter, VecEnvAdapter
from stable_baselines3 import DQN, PPO

import memrl
from memrl.exploration.epsilon_greedy import (
    ActionRepeatState,
    EpsilonSettings,
    init_action_repeat_state,
    select_epsilon_greedy,
)
from memrl.training.evaluation import evaluate_agent

SUCCESS_THRESHOLD = 0.8
EVAL_EPISODES = 50
# A short evaluation runs first. An agent at SUCCESS_THRESHOLD passes it with probability 0.97.
SCREENING_THRESHOLD = 0.6
SCREENING_EPISODES = 10
MAX_STEPS = 10_000_000  # never reached
SB3_SETTINGS: dict[str, dict[str, Any]] = {
    "dqn": {
        "encoder": "small",
        "learning_rate": 2e-4,
        "n_steps": 40,
        "gamma": 0.98,
        "batch_size": 64,
        "train_freq": 1,
        "buffer_size": 300_000,
        "learning_starts": 5_000,
        "target_update_interval": 1_000,
        "exploration_fraction": 0.003,  # of MAX_STEPS
        "exploration_final_eps": 0.1,
    },
    "ppo": {
        "encoder": "tiny",
        "learning_rate": 1e-3,
        "n_steps": 64,
        "gamma": 0.98,
        "batch_size": 256,
        "n_epochs": 3,
        "ent_coef": 0.01,
    },
}


class _StopTraining(Exception):
    """The agent has reached SUCCESS_THRESHOLD, or the timeout has expired."""


class CurvePoint(NamedTuple):
    seconds: float
    steps: int
    success_rate: float


class PeriodicEvaluator:
    """Evaluates after 5 seconds of training, then at intervals of max(3 seconds, 15% of the elapsed time)."""

    def __init__(self, seed: int, timeout: float) -> None:
        self.seed = seed
        self.timeout = timeout
        self.config = memrl.config("nec", "vizdoom")
        self.start_time = time.perf_counter()
        self.next_evaluation_seconds = 5.0
        self.curve: list[CurvePoint] = []

    def evaluate_if_due(self, agent: memrl.Agent, steps: int) -> None:
        """Raise `_StopTraining` at the success threshold or at the timeout."""
        seconds = time.perf_counter() - self.start_time
        if seconds < self.next_evaluation_seconds:
            return
        timed_out = seconds >= self.timeout
        seed = 1000 * self.seed + 2 * len(self.curve)
        success_rate = self._measure_success_rate(agent, SCREENING_EPISODES, seed)
        if success_rate >= SCREENING_THRESHOLD or timed_out:
            success_rate = self._measure_success_rate(agent, EVAL_EPISODES, seed + 1)
        self.curve.append(CurvePoint(seconds, steps, success_rate))
        if success_rate >= SUCCESS_THRESHOLD or timed_out:
            raise _StopTraining
        self.next_evaluation_seconds = min(seconds + max(3, 0.15 * seconds), self.timeout)
        self.start_time = time.perf_counter() - seconds  # excludes the evaluation from the training time

    def _measure_success_rate(self, agent: memrl.Agent, episodes: int, seed: int) -> float:
        success_rate = evaluate_agent(agent, self.config, episodes, seed).success_rate
        assert success_rate is not None
        return success_rate


class EpsilonGreedyAdapter(memrl.Agent):
    """Stable-Baselines3's DQN with `nec`'s evaluation policy, since a greedy policy can get stuck."""

    def __init__(self, model: DQN, settings: EpsilonSettings) -> None:
        self.compute_q = model.q_net.forward
        self.epsilon_settings = settings

    def initial(self, count: int) -> ActionRepeatState:
        return init_action_repeat_state(count)

    def act(self, step: memrl.Step, carry: ActionRepeatState, mode: memrl.Mode) -> memrl.Decision:
        q_values = self.compute_q(torch.as_tensor(step.observation)).numpy()
        actions, carry = select_epsilon_greedy(q_values, carry, self.epsilon_settings, 0, mode)
        return memrl.Decision(actions, carry)


def train_nec(evaluator: PeriodicEvaluator, threads: int, overrides: dict[str, str]) -> None:
    evaluator.config = memrl.config("nec", "vizdoom", overrides)
    agent_class: Any = evaluator.config.agent_class

    class EvaluatedAgent(agent_class):
        def learn(self) -> dict[str, float]:
            metrics = super().learn()
            evaluator.evaluate_if_due(self, self.steps)
            return metrics

    settings = {"seed": evaluator.seed, "threads": threads, "steps": MAX_STEPS} | overrides
    with tempfile.TemporaryDirectory() as run_directory:
        memrl.train(EvaluatedAgent, "vizdoom", settings, out=run_directory, quiet=True)


def train_sb3(evaluator: PeriodicEvaluator, threads: int, algorithm: str, overrides: dict[str, str]) -> None:
    settings = dict(SB3_SETTINGS[algorithm])
    for key, text in overrides.items():
        settings[key] = text if key == "encoder" else literal_eval(text)
    torch.set_num_threads(threads)
    torch.manual_seed(evaluator.seed)
    env_settings = {"env.count": settings.pop("count", 16), "env.stack": settings.pop("stack", 1)}
    config = memrl.config("nec", "vizdoom", env_settings, threads=threads)
    evaluator.config = config
    with config.env_class(config.env) as env:
        # Stable-Baselines3 cannot initialize channels-last weights, so they are converted after construction.
        encoder = memrl.NetworkEncoder(env.spec.observation, 128, settings.pop("encoder"), shallow=True)
        encoder.to(memory_format=torch.contiguous_format)
        optimizer_kwargs: dict[str, Any] = {"fused": True}
        if algorithm == "ppo":
            optimizer_kwargs["eps"] = 1e-5  # its default, which passing optimizer_kwargs would drop
        policy_kwargs = {
            "features_extractor_class": EncoderAdapter,
            "features_extractor_kwargs": {"encoder": encoder},
            "normalize_images": False,
            "net_arch": [],  # the default of its CNN policies
            "optimizer_kwargs": optimizer_kwargs,
        }
        vec_env = VecEnvAdapter(env, config.env.count, evaluator.seed)
        model_class = {"dqn": DQN, "ppo": PPO}[algorithm]
        model = model_class(
            "CnnPolicy", vec_env, policy_kwargs=policy_kwargs, seed=evaluator.seed, **settings
        )
        model.policy.to(memory_format=torch.channels_last)
        if algorithm == "ppo":
            agent = PolicyAdapter(lambda observations: model.predict(observations)[0])
        else:
            agent = EpsilonGreedyAdapter(model, config.agent)

        def on_step(*args: Any) -> bool:
            evaluator.evaluate_if_due(agent, model.num_timesteps)
            return True  # continue training

        model.learn(MAX_STEPS, on_step)


def train_to_threshold(row: str, seed: int, timeout: float, threads: int) -> list[CurvePoint]:
    """Train the agent that `row` specifies as `NAME[:KEY=VALUE,...]`, and return its evaluations."""
    algorithm, *pairs = re.split("[:,]", row)
    overrides = dict(pair.split("=") for pair in pairs)
    evaluator = PeriodicEvaluator(seed, timeout)
    with suppress(_StopTraining):
        if algorithm == "nec":
            train_nec(evaluator, threads, overrides)
        else:
            train_sb3(evaluator, threads, algorithm, overrides)
    return evaluator.curve


def format_table_row(row: str, curves: list[list[CurvePoint]]) -> str:
    final_points = [curve[-1] for curve in curves]
    seconds_to_threshold = [
        point.seconds if point.success_rate >= SUCCESS_THRESHOLD else float("inf") for point in final_points
    ]
    cells = [
        row,
        f"{statistics.median(seconds_to_threshold):.0f}",
        " / ".join(f"{seconds:.0f}" for seconds in seconds_to_threshold),
        " / ".join(f"{point.steps:,}" for point in final_points),
        " / ".join(f"{point.success_rate:.0%}" for point in final_points),
        " / ".join(f"{max(point.success_rate for point in curve):.0%}" for curve in curves),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=["nec", *SB3_SETTINGS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])  # tuning used 100 and above
    parser.add_argument("--limit", type=float, default=120, help="training timeout in seconds")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    print("| Agent | Median seconds | Seconds | Steps | Last success | Best |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for row in arguments.rows:
            curves = [
                executor.submit(train_to_threshold, row, seed, arguments.limit, arguments.threads).result()
                for seed in arguments.seeds
            ]
            print(format_table_row(row, curves), flush=True)


if __name__ == "__main__":
    main()
