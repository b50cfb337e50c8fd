"""The env that runs the sparse-reward continuous control tasks."""

from dataclasses import dataclass
from typing import Literal

import gymnasium

from memrl.env import EnvSettings
from memrl.errors import InputError
from memrl.settings import setting

from ..gym import Gym, GymSettings
from .tasks import Hopper, MountainCar, Pendulum, Point


def _register_task(env_class: type, max_steps: int) -> str:
    env_id = f"memrl/Sparse{env_class.__name__}-v0"
    gymnasium.register(env_id, env_class, max_episode_steps=max_steps)  # type: ignore[arg-type]
    return env_id


_ENV_IDS = {
    "mountain_car": _register_task(MountainCar, max_steps=999),
    "pendulum": _register_task(Pendulum, max_steps=200),
    "point": _register_task(Point, max_steps=50),
    "hopper": _register_task(Hopper, max_steps=1000),
}


@dataclass
class SparseSettings(EnvSettings):
    """Settings of `env=sparse`."""

    task: Literal["mountain_car", "pendulum", "point", "hopper"] = setting(
        "mountain_car", "sparse-reward task: mountain_car, pendulum, point or hopper"
    )


class Sparse(Gym):
    """Continuous actions and no reward before a goal: env.task=mountain_car, pendulum, point or hopper.

    Raises:
        InputError: The task is `hopper`, and MuJoCo is not installed.
    """

    Settings = SparseSettings  # type: ignore[assignment]

    def __init__(self, settings: SparseSettings) -> None:
        env_id = _ENV_IDS[settings.task]
        failure = "termination" if settings.task == "hopper" else "none"
        try:
            super().__init__(GymSettings(settings.count, env_id, failure=failure, success="info:is_success"))
        except InputError as error:
            raise InputError(str(error).replace(f"env.id={env_id}", f"env.task={settings.task}")) from None
