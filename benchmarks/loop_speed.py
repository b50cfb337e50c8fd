"""Times the training loop with `agent=random` against the raw simulators: python benchmarks/loop_speed.py

A raw simulator takes random actions with the same frame skip and env count, and returns its frames.
Raw ViZDoom uses the faster of one and two threads, and does not downscale its frames, which memrl does.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import ale_py
import numpy as np
import vizdoom
from timing import measure_training_rate

import memrl

WARMUP_STEPS = 400


def measure_step_rate(
    step_envs: Callable[[np.ndarray], object], action_count: int, env_count: int, steps: int
) -> float:
    """Return the steps per second of `step_envs`, which is called with random actions [env]."""
    batch_count = (WARMUP_STEPS + steps) // env_count
    warmup_batch_count = WARMUP_STEPS // env_count
    action_batches = np.random.default_rng(0).integers(action_count, size=(batch_count, env_count))
    for actions in action_batches[:warmup_batch_count]:
        step_envs(actions)
    start_time = time.perf_counter()
    for actions in action_batches[warmup_batch_count:]:
        step_envs(actions)
    return steps / (time.perf_counter() - start_time)


def measure_ale_rate(steps: int) -> float:
    settings: Any = memrl.config("random", "atari").env
    envs: Any = ale_py.AtariVectorEnv(settings.game, settings.count)
    envs.reset(seed=0)
    return measure_step_rate(envs.step, envs.single_action_space.n, settings.count, steps)


def measure_vizdoom_rate(threads: int, steps: int) -> float:
    settings: Any = memrl.config("random", "vizdoom").env
    games = [vizdoom.DoomGame() for _ in range(settings.count)]
    buttons_by_action = np.eye(3, 5).tolist()  # turn left, turn right, move forward

    def step_shard(thread_index: int, actions: np.ndarray) -> None:
        for game, action in zip(games[thread_index::threads], actions[thread_index::threads], strict=True):
            game.make_action(buttons_by_action[action], settings.frame_skip)
            if game.is_episode_finished():
                game.new_episode()
            game.get_state()

    def step_envs(actions: np.ndarray) -> None:
        futures = [executor.submit(step_shard, thread_index, actions) for thread_index in range(1, threads)]
        step_shard(0, actions)
        for future in futures:
            future.result()

    # ViZDoom writes files to the working directory.
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        ThreadPoolExecutor(threads) as executor,
    ):
        try:
            for game in games:
                game.load_config(str(Path(vizdoom.scenarios_path, "my_way_home.cfg")))
                game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
                game.set_window_visible(False)
                game.init()
            return measure_step_rate(step_envs, len(buttons_by_action), settings.count, steps)
        finally:
            for game in games:
                game.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=32_000)  # two complete games in each Pong env
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    raw_benchmarks: dict[str, list[Callable[[int], float]]] = {
        "atari": [measure_ale_rate],
        "vizdoom": [partial(measure_vizdoom_rate, threads) for threads in (1, 2)],
    }
    print("| Env | Bare, steps a second | Through the loop | Share |\n|---|---|---|---|")
    for env in raw_benchmarks:
        benchmarks = [partial(measure_training_rate, "random", env, {}, WARMUP_STEPS), *raw_benchmarks[env]]
        repeats = [[measure(arguments.steps) for measure in benchmarks] for _ in range(arguments.repeats)]
        loop_rate, *raw_rates = map(statistics.median, zip(*repeats, strict=True))
        raw_rate = max(raw_rates)
        print(f"| {env} | {raw_rate:,.0f} | {loop_rate:,.0f} | {loop_rate / raw_rate:.0%} |")


if __name__ == "__main__":
    main()
