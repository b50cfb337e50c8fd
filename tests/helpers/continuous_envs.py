"""Small envs with continuous actions. Select one with `env=helpers.continuous_envs:Class`."""

import numpy as np
from gymnasium import spaces

import memrl
from memrl import EnvSpec, ObservationSpec, Step

SMALL_SGDPG = (
    "agent=sgdpg env=helpers.continuous_envs:SparseLine agent.rollout=20 agent.explorer_rollout=100 "
    "agent.trial_updates=3 agent.batch=32 agent.hidden=16,16 agent.learn_from=0 agent.update_every=8"
)


class OffsetTarget(memrl.Env):
    """A two-step task. The first action must match a cued target, and is rewarded at the second step.

    The observations have a large offset, and the action bounds are asymmetric, with one empty interval.
    """

    LOW = np.array([[20], [-0.1], [3]], np.float32)
    HIGH = np.array([[100], [0], [3]], np.float32)
    OBSERVATION_OFFSET = 1000

    def __init__(self, settings):
        self.state = np.zeros((settings.count, 3), np.float32)  # the cue, the time, and the action's error
        self.spec = EnvSpec(ObservationSpec((3,), "float32"), spaces.Box(self.LOW, self.HIGH))

    def reset(self, rows, seeds):
        self.state[rows] = np.outer(seeds % 2, [1, 0, 0])
        return Step.start(self.state[rows] + self.OBSERVATION_OFFSET)

    def step(self, actions):
        assert all(action in self.spec.actions for action in actions)
        cue, time, previous_error = self.state.T.copy()
        relative_actions = (actions - self.LOW)[:, :2, 0] / [80, 0.1]
        targets = np.where(cue[:, None], [0.8, 0.3], [0.3, 0.8])
        self.state[:, 2] = np.abs(relative_actions - targets).sum(1)
        self.state[:, 1] = 1
        observation = self.state + self.OBSERVATION_OFFSET
        return Step.after(observation, reward=-previous_error * time, terminal=time > 0, truncated=False)


class SparseLine(memrl.Env):
    """Move along a line by at most 1 per step. The only reward is for reaching 14 within 20 steps."""

    GOAL_POSITION = 14
    TIME_LIMIT = 20

    def __init__(self, settings):
        self.position = np.zeros(settings.count, np.float32)
        self.time = np.zeros(settings.count, np.int64)
        self.spec = EnvSpec(ObservationSpec((1,), "float32"), spaces.Box(-1, 1, (1,)), has_success=True)

    def reset(self, rows, seeds):
        self.position[rows] = 0
        self.time[rows] = 0
        return Step.start(self.position[rows, None])

    def step(self, actions):
        self.position = np.maximum(self.position + actions[:, 0], 0)
        self.time += 1
        at_goal = self.position >= self.GOAL_POSITION
        return Step.after(
            self.position[:, None].copy(),
            reward=at_goal,
            terminal=at_goal,
            truncated=self.time >= self.TIME_LIMIT,
            success=at_goal,
        )


class UnboundedActionEnv(SparseLine):
    def __init__(self, settings):
        super().__init__(settings)
        self.spec = EnvSpec(self.spec.observation, spaces.Box(0, np.inf, (1,)))


class ImageObservationEnv(SparseLine):
    def __init__(self, settings):
        super().__init__(settings)
        self.spec = EnvSpec(ObservationSpec((1, 8, 8), "uint8"), self.spec.actions)
