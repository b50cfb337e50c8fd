"""Tiny envs and agents. Runs name them as `helpers.components:Class`."""

import os
import signal
from collections import namedtuple
from dataclasses import dataclass, replace

import numpy as np
import torch
from gymnasium import spaces

import memrl
from memrl import EnvSpec, ObservationSpec, Step, setting


@dataclass
class CorridorSettings(memrl.EnvSettings):
    length: int = setting(8, "number of cells")
    limit: int = setting(30, "steps in an episode")
    start: int | None = setting(None, "the first cell; null for any")
    stack: int = setting(1, "frames in an observation")
    repeats: bool = setting(True, "false adds noise that the seed does not determine")


class Corridor(memrl.Env):
    """Reach the last cell. Each frame is an 8 x 8 image of the cell, and the pose is the cell."""

    Settings = CorridorSettings

    def __init__(self, settings):
        self.settings = settings
        self.cell_images = np.random.default_rng(0).integers(1, 250, (settings.length, 8, 8), np.uint8)
        self.cell, self.time = np.zeros((2, settings.count), int)
        self.frames = np.zeros((settings.count, settings.stack, 8, 8), np.uint8)
        observation = ObservationSpec(self.frames.shape[1:], "uint8", settings.stack)
        self.spec = EnvSpec(observation, spaces.Discrete(2), has_pose=True, has_success=True)

    def observe(self, rows):
        self.frames[rows] = np.roll(self.frames[rows], -1, axis=1)
        self.frames[rows, -1] = self.cell_images[self.cell[rows]]
        if not self.settings.repeats:
            self.frames[rows, -1] += np.random.default_rng().integers(5, size=(8, 8), dtype=np.uint8)
        return self.frames[rows].copy(), np.outer(self.cell[rows], [1, 0, 0]).astype(np.float32)

    def reset(self, rows, seeds):
        random_cells = seeds % (self.settings.length - 1)
        self.cell[rows] = random_cells if self.settings.start is None else self.settings.start
        self.time[rows] = self.frames[rows] = 0
        return Step.start(*self.observe(rows))

    def step(self, actions):
        self.cell = np.maximum(self.cell + 2 * actions - 1, 0)
        self.time += 1
        frames, pose = self.observe(slice(None))
        at_goal = self.cell == self.settings.length - 1
        return Step.after(
            frames, at_goal, at_goal, self.time >= self.settings.limit, success=at_goal, pose=pose
        )


class CombinationLock(Corridor):
    """A combination lock: in each cell one action leads on, and the other back to the start."""

    def __init__(self, settings):
        super().__init__(settings)
        self.correct_actions = np.random.default_rng(0).integers(2, size=settings.length)
        observation = ObservationSpec((settings.length,), "float32")
        self.spec = replace(self.spec, observation=observation, bounds=(0, 0, settings.length, 1))

    def observe(self, rows):
        return np.eye(self.settings.length, dtype=np.float32)[self.cell[rows]], super().observe(rows)[1]

    def step(self, actions):
        is_correct = actions ^ self.correct_actions[self.cell]
        self.cell *= is_correct
        return super().step(is_correct)


class CurriculumCorridor(Corridor):
    """A curriculum in which each episode starts in a cell that depends on its start step."""

    def reset_at(self, rows, seeds, steps):
        return self.reset(rows, steps // 3)


class DelayedCue(memrl.Env):
    """Only the first observation shows which action is rewarded on the fourth step."""

    def __init__(self, settings):
        self.cue, self.time = np.zeros((2, settings.count), int)
        observation = ObservationSpec((6,), "float32")
        self.spec = EnvSpec(observation, spaces.Discrete(2), True, True, bounds=(0, 0, 5, 5))

    def get_pose(self):
        return np.outer(self.time + 0.5, [1, 1, 0]).astype(np.float32)

    def observe(self):
        return np.eye(6, dtype=np.float32)[np.where(self.time, self.time + 1, self.cue)]

    def reset(self, rows, seeds):
        self.cue[rows], self.time[rows] = seeds % 2, 0
        return Step.start(self.observe()[rows], self.get_pose()[rows])

    def step(self, actions):
        self.time += 1
        is_correct = (self.time == 4) & (actions == self.cue)
        return Step.after(
            self.observe(), is_correct, self.time == 4, False, success=is_correct, pose=self.get_pose()
        )


class NoisyFeatureBandit(memrl.Env):
    """One step. The sign of the first feature says which action is rewarded. 31 larger features are noise."""

    def __init__(self, settings):
        self.features = np.zeros((settings.count, 32), np.float32)
        self.spec = EnvSpec(ObservationSpec((32,), "float32"), spaces.Discrete(2), has_success=True)

    def reset(self, rows, seeds):
        self.features[rows] = [np.random.default_rng(seed).normal(size=32) for seed in seeds]
        self.features[rows, 0] = 0.5 * np.sign(self.features[rows, 0])
        return Step.start(self.features[rows])

    def step(self, actions):
        is_correct = actions == (self.features[:, 0] > 0)
        return Step.after(self.features.copy(), is_correct, True, False, success=is_correct)


class LifeCounter(memrl.Env):
    """The reward is the time step, for any action. A life is lost at step 3, and step 6 is truncated."""

    def __init__(self, settings):
        self.time = np.zeros((settings.count, 1), np.float32)
        self.spec = EnvSpec(ObservationSpec((1,), "float32"), spaces.Discrete(1), has_failure=True)

    def reset(self, rows, seeds):
        self.time[rows] = 0
        return Step.start(self.time[rows])

    def step(self, actions):
        self.time += 1
        time = self.time[:, 0]
        return Step.after(self.time.copy(), time, False, time == 6, failure=time == 3)


class RiskyChoice(memrl.Env):
    """Action 0 leads to a ledge, where it earns 1 and the others fail. They lead to a meadow worth 0.8."""

    START, LEDGE, MEADOW, END = np.eye(4, dtype=np.float32)

    def __init__(self, settings):
        self.state = np.zeros(settings.count, int)
        self.spec = EnvSpec(ObservationSpec((4,), "float32"), spaces.Discrete(3), has_failure=True)

    def reset(self, rows, seeds):
        self.state[rows] = 0
        return Step.start(np.tile(self.START, (len(seeds), 1)))

    def step(self, actions):
        ledge, meadow = self.state == 1, self.state == 2
        self.state = np.where(ledge | meadow, 3, 1 + (actions > 0))
        reward, failure = ledge * (actions == 0) + 0.8 * meadow, ledge & (actions > 0)
        return Step.after(np.eye(4, dtype=np.float32)[self.state], reward, ledge | meadow, False, failure)


class NonFiniteObservationEnv(LifeCounter):
    def step(self, actions):
        self.time[:] = np.nan
        return super().step(actions)


@dataclass
class StubSettings(memrl.AgentSettings):
    action: int | None = setting(None, "a constant action; null for random ones")
    interrupt_at: int = setting(0, "step at which it sends itself SIGINT")
    diverge_at: int = setting(0, "report a NaN loss at this step")


class LearnedInitialStateMemory(memrl.WorkingMemory):
    """A running sum that starts from a learned state."""

    def __init__(self, settings, inputs, env):
        super().__init__()
        self.size, self.start = inputs, torch.nn.Parameter(torch.zeros(inputs))

    def initial(self, count):
        return self.start.expand(count, -1)

    def forward(self, x, state, step):
        return memrl.Read(state), state + x


EpisodeAge = namedtuple("EpisodeAge", "array tensor")


class StubAgent(memrl.Agent):
    """Records whether it saw a pose, and draws actions from torch's global generator."""

    Settings = StubSettings

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.saw_pose = False
        self.action = settings.action

    def initial(self, count):
        return {"age": EpisodeAge(np.zeros(count, int), torch.zeros(count, 2))}

    def act(self, step, carry, mode):
        array, tensor = carry["age"].array, carry["age"].tensor
        assert (array == tensor[:, 1].numpy()).all()
        assert ((array == 0) == step.first).all()
        actions = torch.randint(2, (len(array),)).numpy()
        if self.action is not None:
            actions[:] = self.action
        return memrl.Decision(actions, {"age": EpisodeAge(array + 1, tensor + 1)})

    def observe(self, step, decision, outcome):
        self.saw_pose |= step.pose is not None or outcome.pose is not None

    def learn(self):
        if self.steps == self.settings.interrupt_at:
            os.kill(os.getpid(), signal.SIGINT)
        return {"loss": np.nan if self.steps == self.settings.diverge_at else self.steps}


class PoseAgent(StubAgent):
    uses_pose = True
    env_count = 3
    role = "scout"


class UnserializableMemberAgent(StubAgent):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.notes = {"log": object()}


class LateModuleAgent(StubAgent):
    def learn(self):
        self.target = torch.nn.Linear(1, 1)


class InvalidDecisionAgent(StubAgent):
    def act(self, step, carry, mode):
        return np.zeros(len(step.id), int)
