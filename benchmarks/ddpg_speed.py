"""Times `ddpg` against Stable-Baselines3's DDPG on Pendulum: python benchmarks/ddpg_speed.py

Requires `pip install '.[peers]'` and an idle machine. Both use the networks, batch size, update schedule,
action noise and τ of the `ddpg` preset. Stable-Baselines3 runs with and without observation normalization.
A short trial selects each learner's fastest thread and env counts. The learners then alternate on each seed.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from peers import PolicyAdapter
from stable_baselines3 import DDPG
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

import memrl
from memrl.training.evaluation import evaluate_agent

ENV_ID = "Pendulum-v1"
CONFIG = memrl.config("ddpg", "gym", {"env.id": ENV_ID}, threads=1, device="cpu")
EVAL_EPISODES = 50
TRIAL_STEPS = 2500
TRIAL_SEED = 100


class TrainingResult(NamedTuple):
    steps_per_second: float
    agent: memrl.Agent


TrainFunction = Callable[[int, int, int, int], TrainingResult]  # (steps, seed, threads, env_count)


def train_sb3(normalize: bool, steps: int, seed: int, threads: int, env_count: int) -> TrainingResult:
    settings: Any = CONFIG.agent
    torch.set_num_threads(threads)
    start_time = time.perf_counter()
    env = make_vec_env(ENV_ID, env_count, seed)
    if normalize:
        env = VecNormalize(env, norm_reward=False)
    model = DDPG(
        "MlpPolicy",
        env,
        learning_rate=settings.learning_rate,
        buffer_size=settings.replay,
        learning_starts=settings.learn_from,
        batch_size=settings.batch,
        tau=settings.tau,
        gamma=settings.discount,
        train_freq=settings.burst // env_count,
        gradient_steps=settings.burst // settings.update_every,
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, settings.noise)),
        policy_kwargs={"net_arch": settings.hidden, "optimizer_kwargs": {"fused": True}},
        seed=seed,
        device="cpu",
    ).learn(steps)
    steps_per_second = steps / (time.perf_counter() - start_time)

    def predict_actions(observations: np.ndarray) -> np.ndarray:
        if normalize:
            observations = env.normalize_obs(observations)
        return model.predict(observations, deterministic=True)[0]

    return TrainingResult(steps_per_second, PolicyAdapter(predict_actions))


def train_memrl(steps: int, seed: int, threads: int, env_count: int) -> TrainingResult:
    """The timing covers all of `memrl.train`, including startup, logging and the checkpoint."""
    settings = {"env.id": ENV_ID, "steps": steps, "seed": seed, "threads": threads, "env.count": env_count}
    with tempfile.TemporaryDirectory() as run_directory:
        start_time = time.perf_counter()
        run = memrl.train(
            "ddpg", "gym", settings, out=run_directory, device="cpu", eval_episodes=0, quiet=True
        )
        return TrainingResult(steps / (time.perf_counter() - start_time), run.agent)


def select_parallelism(train: TrainFunction) -> tuple[int, int]:
    """Return the fastest thread count and env count."""
    train(100, 0, 1, 1)  # excludes lazy imports from the timings
    candidates = itertools.product([1, 2], [1, 10])
    return max(candidates, key=lambda counts: train(TRIAL_STEPS, TRIAL_SEED, *counts).steps_per_second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    learners: dict[str, TrainFunction] = {
        "ddpg": train_memrl,
        "Stable-Baselines3": partial(train_sb3, False),
        "Stable-Baselines3 with VecNormalize": partial(train_sb3, True),
    }
    parallelism = {name: select_parallelism(train) for name, train in learners.items()}
    rates: dict[str, list[float]] = {name: [] for name in learners}
    returns: dict[str, list[float]] = {name: [] for name in learners}
    for seed in arguments.seeds:
        for name, train in learners.items():
            result = train(arguments.steps, seed, *parallelism[name])
            rates[name].append(result.steps_per_second)
            returns[name].append(evaluate_agent(result.agent, CONFIG, EVAL_EPISODES, seed).return_mean)

    median_rates = {name: statistics.median(rates[name]) for name in learners}
    print("| Learner | Threads | Envs | Steps a second | Mean return | By seed |\n|---|---|---|---|---|---|")
    for name, (threads, env_count) in parallelism.items():
        mean_return = statistics.mean(returns[name])
        by_seed = " / ".join(f"{value:.0f}" for value in returns[name])
        rate = median_rates[name]
        print(f"| {name} | {threads} | {env_count} | {rate:,.0f} | {mean_return:.1f} | {by_seed} |")
    memrl_rate = median_rates.pop("ddpg")
    print(f"\nddpg / the faster peer: {memrl_rate / max(median_rates.values()):.2f} (target 3)")


if __name__ == "__main__":
    main()
