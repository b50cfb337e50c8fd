"""Frames, floor plans and action names of the built-in envs."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers.env_rollouts import make_env, reset_env, run_episode, serialize_step
from memrl.envs.atari import Atari
from memrl.envs.doom import Doom, DoomMaze
from memrl.envs.frames import resize_frame
from memrl.envs.grid.base import FORWARD
from memrl.envs.grid.goal_search import GoalSearch
from memrl.envs.grid.i_maze import IMaze
from memrl.envs.gym import Gym
from memrl.envs.gym import mujoco as gym_mujoco
from PIL import Image

from memrl.step import ObservationSpec
from memrl.training.env_runner import Episodes
from memrl.training.frame_recorder import FrameRecorder


class RandomFrameEnv(gymnasium.Env):
    """Its `render` advances the env's random generator, which the adapter must undo."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 1, (1,), np.float64), spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1), {}

    def step(self, action):
        return self.np_random.random(1), 0, False, False, {}

    def render(self):
        return self.np_random.integers(256, size=(5, 7, 4), dtype=np.uint8)


gymnasium.register("RandomFrame-v0", RandomFrameEnv, max_episode_steps=5)


def iterate_steps(env, steps):
    episodes = Episodes(env, 2, seed=0)
    rng = np.random.default_rng(0)
    for _ in range(steps):
        yield episodes.advance(rng.integers(env.spec.actions.n, size=2))[0], episodes.step


@pytest.mark.parametrize(
    ("env_class", "setting_values", "shape"),
    [
        (Atari, {"game": "carnival", "sticky": 0.25, "max_frames": 40}, (214, 160, 3)),
        (Doom, {"max_tics": 40, "grey": True, "threads": 1}, (120, 160, 3)),
        (GoalSearch, {"size": [5], "max_steps": 5}, (256, 240, 3)),
        (Gym, {"id": "RandomFrame-v0"}, (5, 7, 3)),
        (Gym, {"id": "CartPole-v1", "max_steps": 5}, (400, 600, 3)),
    ],
)
def test_rendering_does_not_change_steps(env_class, setting_values, shape):
    with make_env(env_class, count=2, **setting_values) as env:
        expected = [serialize_step(step, 1) for pair in iterate_steps(env, 12) for step in pair]
        recorder = FrameRecorder(env, [0, 1])
        assert [serialize_step(step, 1) for pair in iterate_steps(recorder, 12) for step in pair] == expected
    assert (recorder.current_frames[1].shape, recorder.current_frames[1].dtype) == (shape, np.uint8)


def test_atari_render_env_stays_synchronized_with_sticky_actions_noops_and_resets():
    def measure_paddle_height(grey):
        return np.flatnonzero(grey[15:77, 74] > 115).mean()

    heights = []
    with make_env(Atari, count=2, game="pong", sticky=0.5, max_frames=160) as env:
        recorder = FrameRecorder(env, [1])
        for outcome, _ in iterate_steps(recorder, 100):
            grey = np.array(Image.fromarray(recorder.outcome_frames[1]).convert("L"))
            rendered, observed = resize_frame(grey[None], 84, 84)[0], outcome.observation[1, -1]
            if observed[40, 20] < 100:  # the court has another color for the first few frames
                heights.append((measure_paddle_height(rendered), measure_paddle_height(observed)))
    assert len(heights) > 40
    assert np.ptp(heights) > 20
    assert np.abs(np.diff(heights)).max() <= 1
    assert np.ptp(recorder.outcome_frames[1], axis=-1).any()  # not grayscale


def test_frame_recorder_stores_last_and_first_frames():
    with make_env(IMaze, length=[1], max_steps=2) as env:
        recorder = FrameRecorder(env)
        episodes = Episodes(recorder, 1, seed=0)
        for _ in range(2):
            episodes.advance(np.array([FORWARD]))

    def find_agent_row(frame):
        return np.argwhere((frame == (240, 150, 20)).all(-1))[0, 0] // 16

    assert (find_agent_row(recorder.outcome_frames[0]), find_agent_row(recorder.current_frames[0])) == (3, 1)


def test_doom_maze_frame_and_floor_plan_match_observation():
    with make_env(DoomMaze, layout=0, threads=1) as env:
        frames = []
        torch_labels = set()
        for seed in range(6):
            step = reset_env(env, seed)
            frames.append((env.render(0), step.observation[0]))
            plan = env.floor_plan(0)
            *towers, (x, y, _, torch) = plan.marks
            red, green, _ = frames[-1][0][60, 80]
            assert torch == ("red torch" if red > green else "green torch")
            assert np.hypot(*(step.pose[0, :2] - (x, y))) == 48
            assert sorted(label for *_, label in towers) == ["green tower", "red tower"]
            torch_labels.add(torch)
    assert len(torch_labels) == 2
    assert plan.fixed
    assert (plan.walls.min(), plan.walls.max()) == (16, 624)
    for frame, observation in frames:
        np.testing.assert_array_equal(resize_frame(frame.transpose(2, 0, 1), 30, 40), observation)


def test_doom_floor_plan_matches_my_way_home():
    with make_env(Doom, threads=1) as env:
        reset_env(env, 0)
        plan = env.floor_plan(0)
        corners = plan.walls.reshape(-1, 2)
        assert (*corners.min(0), *corners.max(0)) == env.spec.bounds
        assert plan.fixed
        assert [(x, y, label) for x, y, _, label in plan.marks] == [(1040, -352, "goal")]
        assert env.action_names() == ["TURN_LEFT", "TURN_RIGHT", "MOVE_FORWARD"]


def test_i_maze_floor_plan_and_view_image_match_layout():
    with make_env(IMaze, length=[1]) as env, make_env(IMaze) as varied_env:
        (step,) = run_episode(env, 0, [])
        plan = env.floor_plan(0)
        image = env.picture(step.observation[0])
        reset_env(varied_env, 0)
        assert plan.fixed
        assert not varied_env.floor_plan(0).fixed
    assert len(plan.walls) == 16
    assert [1, -1, 2, -1] in plan.walls.tolist()
    assert [mark[:2] for mark in plan.marks] == [(1.5, -1.5), (1.5, -3.5), (3.5, -3.5)]
    assert plan.marks[1][2:] == ("#00a0a0", "teal goal")
    names = {
        (170, 170, 175): "?",
        (50, 50, 60): "#",
        (245, 245, 240): ".",
        (220, 40, 40): "R",
        (0, 160, 160): "T",
    }
    tiles = ["".join(names.get(tuple(pixel), "I") for pixel in row) for row in image[::16, ::16].tolist()]
    assert tiles == ["???", "?#?", "R.T", "#.#", "..I"]  # facing south, so east is on the left


@pytest.mark.parametrize(
    ("spec", "pixel"),
    [
        (ObservationSpec((3, 2, 2), "uint8"), [0, 4, 8]),
        (ObservationSpec((3, 2, 2), "uint8", stack=3), [8, 8, 8]),
        (ObservationSpec((6, 2, 2), "uint8", stack=2), [12, 16, 20]),
        (ObservationSpec((4, 2, 2), "uint8"), [12, 12, 12]),
        (ObservationSpec((20,), "uint8", images=((3, 2, 2), (1, 2, 2))), [0, 4, 8]),
        (ObservationSpec((20,), "uint8"), None),
    ],
)
def test_observation_spec_to_image_selects_newest_frame(spec, pixel):
    image = spec.to_image(np.arange(np.prod(spec.shape), dtype=np.uint8).reshape(spec.shape))
    if pixel is None:
        assert image is None
    else:
        assert image.shape == (2, 2, 3)
        assert image[0, 0].tolist() == pixel


@pytest.mark.parametrize(
    ("env_class", "setting_values", "names"),
    [
        (Atari, {"game": "breakout"}, ["NOOP", "FIRE", "RIGHT", "LEFT"]),
        (Gym, {"id": "MiniGrid-Dynamic-Obstacles-5x5-v0"}, ["left", "right", "forward"]),
        (Gym, {"id": "memrl/IMaze-v0"}, ["turn left", "turn right", "forward"]),
        (Gym, {"id": "Hopper"}, ["thigh_joint", "leg_joint", "foot_joint"]),
        (Gym, {"id": "Pendulum"}, ["torque"]),
        (Gym, {"id": "RandomFrame-v0"}, None),
    ],
)
def test_action_names_match_env(env_class, setting_values, names):
    with make_env(env_class, **setting_values) as env:
        assert env.action_names() == names


@pytest.mark.parametrize(("id", "message"), [("CartPole-v1", "pygame"), ("Hopper-v5", "libosmesa6")])
def test_gym_reports_render_error_and_continues(id, message, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(gym_mujoco, "_can_render", lambda backend: False)
    with make_env(Gym, id=id) as env, monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pygame", None)
        env.watch()
        reset_env(env, 0)
        assert env.render(0) is None
        assert message in env.why_no_render
        assert not env.step(np.zeros((1, *env.spec.actions.shape), env.spec.actions.dtype)).last[0]
