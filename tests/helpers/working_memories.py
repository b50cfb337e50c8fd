"""Factories for small working memories and their inputs."""

import dataclasses

import numpy as np
import torch
from gymnasium import spaces

from memrl import EnvSpec, MemoryChoice, ObservationSpec, Step

INPUT_SIZE = 5
ENV_SPEC = EnvSpec(ObservationSpec((1,), "float32"), spaces.Discrete(2), has_pose=True, bounds=(-2, 0, 2, 8))


def make_memory(description):
    """Build a float64 memory from "NAME KEY=VALUE ..."."""
    name, *overrides = description.split()
    config = MemoryChoice.from_name(name, dict(override.split("=") for override in overrides))
    return config.build(INPUT_SIZE, ENV_SPEC).double()


def make_sequence(seed, length=9, env_count=4, reset_probability=0.2):
    """Return embeddings and steps of shape [time, env], with random poses and resets."""
    rng = np.random.default_rng(seed)
    shape = (length, env_count)
    all_false = np.zeros(shape, bool)
    pose = rng.uniform([-2.5, -1, -3], [2.5, 9, 3], (*shape, 3)).astype(np.float32)
    steps = Step(
        observation=np.zeros((*shape, 1)),
        reward=np.zeros(shape),
        first=rng.random(shape) < reset_probability,
        last=all_false,
        terminal=all_false,
        failure=all_false,
        success=all_false,
        pose=pose,
        id=1000 * seed + np.arange(length * env_count).reshape(shape),
    )
    return torch.tensor(rng.normal(size=(*shape, INPUT_SIZE)), requires_grad=True), steps


def make_step_at(*positions, step_id=0):
    """Return a first step with one env at each (x, y) of `positions`."""
    poses = np.pad(positions, [(0, 0), (0, 1)]).astype(np.float32)
    step = Step.start(np.zeros((len(positions), 1)), poses)
    return dataclasses.replace(step, id=np.full(len(positions), step_id))
