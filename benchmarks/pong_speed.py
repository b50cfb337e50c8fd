"""Times `dqn` and `nec_paper` against Stable-Baselines3's DQN: python benchmarks/pong_speed.py [--game G]

All train the DQN convnet on a batch of 32 every 4 steps, and are timed after learning has started.
Stable-Baselines3 runs with its defaults ("shipped"), and with memrl's env and fused Adam ("helped"). A short
trial selects its fastest thread and env counts. Each timing runs in a new process, and the learners
alternate. `--device cuda` trains all of them on the GPU.
"""

import argparse
import itertools
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from key_dataset import build_untrained_encoder, load_keys
from runner import convert_maxrss_to_gigabytes
from timing import measure_training_rate

import memrl
from memrl.networks.encoders import has_bfloat16

# These settings give `dqn` the network and the update of Stable-Baselines3's DQN.
MATCHED_DQN_SETTINGS = {
    "agent.encoder": "dqn",
    "agent.embedding": 512,
    "agent.horizon": 1,
    "agent.priority": 0,
    "agent.learn_from": 200,
}
SB3_DEFAULT = "Stable-Baselines3 DQN"
SB3_OPTIMIZED = "The same with memrl's env and fused Adam"
DND_SIZES = (100_000, 500_000)  # entries per action
TRIAL_STEPS = 240


def measure_sb3_rate(
    optimized: bool, threads: int, env_count: int, game: str, steps: int, device: str
) -> float:
    # Imported here, so that Stable-Baselines3 does not add to the peak memory of memrl's processes.
    from peers import VecEnvAdapter
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(threads)
    config = memrl.config("dqn", "atari", {"env.game": game, "env.count": env_count})
    if optimized:
        env = VecEnvAdapter(config.env_class(config.env), env_count)
    else:
        env_id = f"{game.title().replace('_', '')}NoFrameskip-v4"
        env = VecFrameStack(make_atari_env(env_id, env_count), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=20_000,
        learning_starts=160,
        train_freq=max(4 // env_count, 1),
        gradient_steps=max(env_count // 4, 1),
        target_update_interval=1000,
        exploration_initial_eps=0.01,
        exploration_final_eps=0.01,
        policy_kwargs={"optimizer_kwargs": {"fused": optimized}},
        device=device,
    ).learn(200)
    start_time = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - start_time)


def measure_dqn_rate(precision: str, game: str, steps: int, device: str) -> float:
    settings = MATCHED_DQN_SETTINGS | {
        "agent.precision": precision,
        "env.game": game,
        "env.count": 16,
        "threads": 2,
        "device": device,
    }
    return measure_training_rate("dqn", "atari", settings, warmup_steps=240, steps=steps)


def measure_nec_rate(entry_count: int, precision: str, game: str, steps: int, device: str) -> float:
    def fill_memory(agent: Any) -> None:
        agent.key_encoder.encoder.load_state_dict(build_untrained_encoder(agent.context.env).state_dict())
        keys = np.array(load_keys(game)[:entry_count])
        rng = np.random.default_rng(0)
        for action in range(agent.memory.actions):  # a random policy takes every action in the same states
            agent.memory.write(keys, rng.normal(-1, 0.3, entry_count), action, hashes=np.arange(entry_count))

    settings = {
        "env.game": game,
        "agent.precision": precision,
        "agent.learn_from": 0,
        "agent.epsilon_from": 0,
        "agent.epsilon_until": 0,
        "device": device,
    }
    preset: Any = memrl.config("nec_paper", "atari")
    first_write_step = (preset.agent.horizon + preset.agent.write_every) * preset.env.count
    return measure_training_rate(
        "nec_paper", "atari", settings, first_write_step + 80, 2 * steps, fill_memory
    )


def measure_rate_and_memory(measure_rate: Callable[[], float]) -> tuple[float, float]:
    """Return the steps per second, and this process's peak RSS in gigabytes."""
    rate = measure_rate()
    return rate, convert_maxrss_to_gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def select_sb3_parallelism(optimized: bool, game: str, device: str) -> tuple[int, int]:
    """Return the fastest thread count and env count."""
    candidates = itertools.product([1, 2], [1, 4, 16])
    return max(candidates, key=lambda counts: measure_sb3_rate(optimized, *counts, game, TRIAL_STEPS, device))


def print_table(results: dict[str, list[tuple[float, float]]]) -> None:
    """`results` has the steps per second and the peak gigabytes of each timing, by learner."""
    median_rates = {name: statistics.median(rate for rate, _ in timings) for name, timings in results.items()}
    print("| Work | Steps a second | Each | × shipped | × helped | Peak GB |\n|---|---|---|---|---|---|")
    for name, timings in results.items():
        cells = [
            name,
            f"{median_rates[name]:.0f}",
            " / ".join(f"{rate:.0f}" for rate, _ in timings),
            f"{median_rates[name] / median_rates[SB3_DEFAULT]:.2f}",
            f"{median_rates[name] / median_rates[SB3_OPTIMIZED]:.2f}",
            f"{max(gigabytes for _, gigabytes in timings):.1f}",
        ]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="pong")
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    env_settings: Any = memrl.config("dqn", "atari", {"env.game": arguments.game}).env
    game = env_settings.game  # the canonical name
    device = arguments.device
    fastest_precision = "bfloat16" if has_bfloat16(torch.device(device)) else "float32"
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        executor.submit(load_keys, game, device).result()  # fills the cache
        default_counts = executor.submit(select_sb3_parallelism, False, game, device).result()
        optimized_counts = executor.submit(select_sb3_parallelism, True, game, device).result()
        benchmarks: dict[str, Callable[[str, int, str], float]] = {
            SB3_DEFAULT: partial(measure_sb3_rate, False, *default_counts),
            SB3_OPTIMIZED: partial(measure_sb3_rate, True, *optimized_counts),
        }
        for precision in "float32", fastest_precision:
            benchmarks[f"dqn, {precision}"] = partial(measure_dqn_rate, precision)
        for entry_count in DND_SIZES:
            name = f"nec_paper, {fastest_precision}, {entry_count:,} entries"
            benchmarks[name] = partial(measure_nec_rate, entry_count, fastest_precision)
        results: dict[str, list[tuple[float, float]]] = {name: [] for name in benchmarks}
        for _ in range(arguments.repeats):
            for name, benchmark in benchmarks.items():
                measure_rate = partial(benchmark, game, arguments.steps, device)
                results[name].append(executor.submit(measure_rate_and_memory, measure_rate).result())

    print_table(results)
    print(f"\nThe peer's threads and envs: {default_counts} as shipped, {optimized_counts} helped")


if __name__ == "__main__":
    main()
