"""Creates and steps envs directly, without the training loop."""

from dataclasses import dataclass, field

import numpy as np

from memrl.settings import parse_settings


def make_env(env_class, **setting_values):
    return env_class(parse_settings(env_class.Settings, {"count": 1, **setting_values}, "env."))


def reset_env(env, *seeds):
    return env.reset(np.arange(len(seeds)), np.array(seeds))


def run_episode(env, seed, actions):
    """Return the Steps of one episode in an env with count=1. Stops early if `actions` is exhausted."""
    steps = [reset_env(env, seed)]
    for action in actions:
        steps.append(env.step(np.array([action])))
        if steps[-1].last[0]:
            break
    return steps


def sample_actions(env, seed, count):
    return np.random.default_rng(seed).integers(env.spec.actions.n, size=count)


def concatenate_field(steps, field_name):
    return np.concatenate([getattr(step, field_name) for step in steps])


def serialize_step(step, env_index):
    """Return the bytes of each field for one env, for exact comparison."""
    return {name: array[env_index].tobytes() for name, array in vars(step).items() if array is not None}


@dataclass
class _RecordedEpisode:
    seed: int
    steps: list
    actions: list = field(default_factory=list)


def assert_episodes_are_reproducible(env_class, step_count, **setting_values):
    """Record episodes in a batch of two envs, and replay them in reverse order in a new, single env."""
    rng = np.random.default_rng(0)
    episodes = []
    current_episodes = {}
    with make_env(env_class, **setting_values, count=2) as env:
        reset_indices = np.arange(2)
        for step_index in range(step_count):
            if len(reset_indices):
                seeds = rng.integers(2**31, size=len(reset_indices))
                step = env.reset(reset_indices, seeds)
                assert step.first.all()
                assert len(step.first) == len(reset_indices)
                for batch_index, env_index in enumerate(reset_indices):
                    episode = _RecordedEpisode(seeds[batch_index], [serialize_step(step, batch_index)])
                    current_episodes[env_index] = episode
                    episodes.append(episode)
            actions = rng.integers(env.spec.actions.n, size=2)
            step = env.step(actions)
            for env_index, episode in current_episodes.items():
                episode.actions.append(actions[env_index])
                episode.steps.append(serialize_step(step, env_index))
            is_interrupted = [False, step_index == step_count // 4]  # one reset in mid-episode
            reset_indices = np.flatnonzero(step.last | is_interrupted)
    assert len(episodes) > 3, "no episode terminated or was truncated"
    with make_env(env_class, **setting_values) as env:
        for episode in reversed(episodes):
            steps = run_episode(env, episode.seed, episode.actions)
            assert [serialize_step(step, 0) for step in steps] == episode.steps


def assert_frame_stacks_shift(steps, stack_size):
    observations = concatenate_field(steps, "observation")
    channels = observations.shape[1] // stack_size
    assert not observations[0, :-channels].any()
    assert observations[0, -channels:].any()
    np.testing.assert_array_equal(observations[1:, :-channels], observations[:-1, channels:])
