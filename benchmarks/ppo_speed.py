"""Times the working-memory agents against sb3-contrib on Goal-Search: python benchmarks/ppo_speed.py

Requires `pip install '.[peers]'` and an idle machine. RecurrentPPO uses memrl's batched env, and the network,
env count, rollout length, batch size and epochs of the `ppo_lstm` preset. It has no skip connection, product
layers or pose input, so `ppo_lstm` is also timed without those. Each result is the median over repeats, at
the fastest thread count. The learners alternate, so that drift in the machine's speed affects them equally.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import EncoderAdapter, VecEnvAdapter
from sb3_contrib import RecurrentPPO
from torch import nn

import memrl

MATCHED_PPO_SETTINGS = {"agent.skip": False, "agent.pose": False, "agent.products": 0}
SB3_LABEL = "sb3-contrib RecurrentPPO"
MATCHED_PPO_LABEL = "ppo_lstm, the same network"


def measure_sb3_rate(steps: int, threads: int) -> float:
    config = memrl.config("ppo_lstm", "goal_search", MATCHED_PPO_SETTINGS)
    settings: Any = config.agent
    env = config.env_class(config.env)
    torch.set_num_threads(threads)
    encoder = memrl.NetworkEncoder(env.spec.observation, settings.embedding, settings.encoder, shallow=True)
    policy_kwargs = {
        "normalize_images": False,
        "features_extractor_class": EncoderAdapter,
        "features_extractor_kwargs": {"encoder": encoder},
        "lstm_hidden_size": settings.memory.settings.size,
        "shared_lstm": True,
        "enable_critic_lstm": False,
        "net_arch": [settings.hidden],
        "activation_fn": nn.ReLU,
    }
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecEnvAdapter(env, config.env.count),
        learning_rate=settings.learning_rate,
        n_steps=settings.rollout // config.env.count,
        batch_size=settings.batch,
        n_epochs=settings.epochs,
        ent_coef=settings.entropy_weight,
        policy_kwargs=policy_kwargs,
        seed=0,
        device="cpu",
    )
    start_time = time.perf_counter()
    model.learn(steps)
    return model.num_timesteps / (time.perf_counter() - start_time)


def measure_memrl_rate(agent: str, overrides: dict[str, Any], steps: int, threads: int) -> float:
    """The timing covers all of `memrl.train`, including startup, logging and the checkpoint."""
    settings = overrides | {"steps": steps, "threads": threads, "device": "cpu", "eval_episodes": 0}
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run = memrl.train(agent, "goal_search", settings, out=Path(directory, "run"), quiet=True)
        return run.agent.steps / (time.perf_counter() - start_time)


def measure_env_rate(env_name: str, batch_count: int = 2000) -> float:
    """Return the steps per second of random actions on one core, including resets and episode statistics."""
    config = memrl.config("random", env_name)
    episodes = memrl.Episodes(config.env_class(config.env), config.env.count, seed=0)
    action_batches = np.random.default_rng(0).integers(3, size=(batch_count, config.env.count))
    start_time = time.perf_counter()
    for actions in action_batches:
        episodes.advance(actions)
    return action_batches.size / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=131_072)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    benchmarks: dict[str, Callable[[int, int], float]] = {
        SB3_LABEL: measure_sb3_rate,
        MATCHED_PPO_LABEL: partial(measure_memrl_rate, "ppo_lstm", MATCHED_PPO_SETTINGS),
        "ppo_lstm": partial(measure_memrl_rate, "ppo_lstm", {}),
        "neural_map": partial(measure_memrl_rate, "neural_map", {}),
    }
    measure_memrl_rate("ppo_lstm", {}, 1, 1)  # excludes lazy imports and maze generation from the timings
    rates = defaultdict(list)
    for _ in range(arguments.repeats):
        for threads in arguments.threads:
            for name, measure_rate in benchmarks.items():
                rates[name, threads].append(measure_rate(arguments.steps, threads))

    best_rates = {}
    print("| Work | Threads | Steps a second |\n|---|---|---|")
    for name in benchmarks:
        median_rates = {threads: statistics.median(rates[name, threads]) for threads in arguments.threads}
        best_threads = max(median_rates, key=median_rates.__getitem__)
        best_rates[name] = median_rates[best_threads]
        print(f"| {name} | {best_threads} | {best_rates[name]:,.0f} |")
    for env_name in "goal_search", "i_maze":
        print(f"| {env_name} alone | 1 | {measure_env_rate(env_name):,.0f} |")
    print(f"\nppo_lstm / peer: {best_rates[MATCHED_PPO_LABEL] / best_rates[SB3_LABEL]:.2f} (target 3)")
    print(f"neural_map / ppo_lstm: {best_rates['neural_map'] / best_rates['ppo_lstm']:.2f} (target 0.33)")


if __name__ == "__main__":
    main()
