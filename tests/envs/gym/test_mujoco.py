import math
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers.env_rollouts import make_env, run_episode
from memrl.envs.gym import Gym

from memrl.errors import InputError


@pytest.mark.parametrize("name", ["Ant", "HalfCheetah", "Hopper", "Swimmer", "Walker2d"])
def test_mujoco_env_trains_with_ddpg(train, name):
    run = train(
        f"agent=ddpg env=gym env.id={name}-v5 env.count=1 env.max_steps=20 steps=50 agent.learn_from=30"
    )
    assert run.agent.learner.actor.state_dict()["updates"] == 10
    assert math.isfinite(run.evaluate(1).return_mean)


@pytest.mark.parametrize(
    ("id", "is_missing", "message"),
    [
        ("Hopper-v5", True, r"the env needs MuJoCo; .* pip install 'gymnasium\[mujoco\]'$"),
        ("hopper", True, r"the env needs MuJoCo; .* pip install 'gymnasium\[mujoco\]'$"),
        (
            "Hopper-v3",
            True,
            r"use env.id=Hopper-v5, which needs MuJoCo; .* pip install 'gymnasium\[mujoco\]'$",
        ),
        ("HalfCheetah-v2", False, "use env.id=HalfCheetah-v5$"),
    ],
)
def test_mujoco_missing_package_or_removed_version_is_reported(id, is_missing, message, monkeypatch):
    if is_missing:
        for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
            monkeypatch.delitem(sys.modules, name)
        monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(InputError, match=f"^env.id={id}: .*{message}"):
        make_env(Gym, id=id)


def test_mujoco_warns_without_log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with make_env(Gym, id="HalfCheetah") as env, pytest.warns(UserWarning, match="MuJoCo: .*CTRL"):
        run_episode(env, 0, [np.full(6, np.nan)])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_mujoco_renders_each_env_or_reports_cause(tmp_path):
    script = (
        "from helpers.env_rollouts import make_env, reset_env; from memrl.envs.gym import Gym\n"
        "with make_env(Gym, id='Hopper', count=2) as env:\n"
        "    env.watch(); reset_env(env, 0, 1); a, b, c = map(env.render, (0, 1, 0))\n"
        "    assert 'MuJoCo' in env.why_no_render if a is None else (a == c).all() and (a != b).any()"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for overrides in ({}, {"MUJOCO_GL": "glfw"}):
        subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment | overrides)
    assert not list(tmp_path.iterdir())
