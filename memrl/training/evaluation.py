"""Run complete episodes without changing the agent."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from torch import nn

from memrl.agent import Agent
from memrl.configuration.run_config import Config
from memrl.env import Env
from memrl.training.collector import Collector
from memrl.training.env_runner import Episode, Episodes
from memrl.training.factory import isolate_torch_state
from memrl.training.video import VideoRecorder
from memrl.utils.seeding import derive_seed
from memrl.utils.torch_utils import eval_mode

_ENV_COUNT = 10  # fixed, so that a result does not depend on the env.count of training


@dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation.

    Attributes:
        episodes: The number of episodes.
        return_mean: The mean undiscounted return.
        return_std: Its standard deviation over the episodes.
        success_rate: The fraction of successful episodes, or None if the env defines no success.
        failures: The number of failures, summed over the episodes.
        length_mean: The mean episode length in steps.
    """

    episodes: int
    return_mean: float
    return_std: float
    success_rate: float | None
    failures: int
    length_mean: float

    def __str__(self) -> str:
        success = "" if self.success_rate is None else f", success {self.success_rate:.0%}"
        return (
            f"{self.episodes} episodes: return {self.return_mean:.5g} ± {self.return_std:.3g}{success}, "
            f"length {self.length_mean:.0f}, failures {self.failures}"
        )


def evaluate_agent(
    agent: Agent,
    config: Config,
    episodes: int,
    seed: int,
    should_stop: Callable[[], bool] = lambda: False,
    video: VideoRecorder | None = None,
) -> Evaluation:
    """Run `episodes` episodes in separate envs, with the env's evaluation settings.

    Raises:
        KeyboardInterrupt: `should_stop` returned true.
    """
    env_count = min(episodes, agent.env_count or _ENV_COUNT)
    results: list[Episode] = []
    with make_evaluation_env(config, env_count) as env, evaluation_context(agent, config, seed) as rng:
        stepped_env = video.wrap_env(env, env_count) if video else env
        runner = Episodes(stepped_env, env_count, derive_seed(seed, "eval_episodes"))
        if video:
            video.record_first_frames()
        collector = Collector(agent, runner, rng)
        while len(results) < episodes:
            if should_stop():
                raise KeyboardInterrupt
            *_, outcome, ended_episodes = collector.collect_step(training=False)
            if video:
                video.record_step(outcome)
            # Count the first episodes to start. The first to end would be biased towards short ones.
            results += [episode for episode in ended_episodes if episode.number < episodes]
    returns = [episode.score for episode in results]
    success_rate = float(np.mean([episode.success for episode in results]))
    return Evaluation(
        episodes=episodes,
        return_mean=float(np.mean(returns)),
        return_std=float(np.std(returns)),
        success_rate=success_rate if env.spec.has_success else None,
        failures=sum(episode.failures for episode in results),
        length_mean=float(np.mean([episode.length for episode in results])),
    )


def make_evaluation_env(config: Config, count: int = 1) -> Env:
    """Create `count` envs with the evaluation settings, such as held-out layouts."""
    return config.env_class(dataclasses.replace(config.env.for_evaluation(), count=count))


@contextmanager
def evaluation_context(agent: Agent, config: Config, seed: int = 0) -> Iterator[np.random.Generator]:
    """Put the agent's modules in eval mode, isolate torch's random state, and yield the action generator."""
    action_seed = derive_seed(seed, "eval_actions")
    with isolate_torch_state(config, action_seed), eval_mode(*agent.find_members(nn.Module).values()):
        yield np.random.default_rng(action_seed)
