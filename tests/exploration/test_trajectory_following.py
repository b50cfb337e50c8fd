import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium import spaces

import memrl
from memrl.exploration.epsilon_greedy import init_action_repeat_state
from memrl.exploration.trajectory_following import TrajectoryFollower, TrajectoryFollowingSettings

SEQUENCE_LENGTH = 41


@dataclass
class SequenceGuessingSettings(memrl.EnvSettings):
    noise: float = memrl.setting(0.0, "Scale of the uniform noise added to every observation")


class SequenceGuessingEnv(memrl.Env):
    """After a pause of random length, guess one of two action sequences. The final reward counts the matches.

    The observation is the actions so far, starting with the one that ended the pause, and the sequence index.
    """

    Settings = SequenceGuessingSettings
    TARGETS = np.random.default_rng(0).integers(3, size=(2, SEQUENCE_LENGTH))

    def __init__(self, settings):
        self.noise = settings.noise
        self.rng = np.random.default_rng(0)
        self.time = np.zeros(settings.count, int)
        self.target_index = np.zeros(settings.count, int)
        self.guesses = np.zeros((settings.count, SEQUENCE_LENGTH), int)
        self.spec = memrl.EnvSpec(
            memrl.ObservationSpec((SEQUENCE_LENGTH + 1,), "float32"), spaces.Discrete(3)
        )

    def get_observations(self):
        observations = np.column_stack([self.guesses, np.where(self.time > 0, self.target_index, 0)])
        return (observations + self.noise * self.rng.random(observations.shape)).astype(np.float32)

    def reset(self, rows, seeds):
        self.time[rows] = -2 - seeds % 3
        self.target_index[rows] = seeds // 3 % 2
        self.guesses[rows] = -1
        return memrl.Step.start(self.get_observations()[rows])

    def step(self, actions):
        active_envs = np.flatnonzero(self.time >= 0)
        self.guesses[active_envs, self.time[active_envs]] = actions[active_envs]
        self.time += 1
        terminal = self.time == SEQUENCE_LENGTH
        match_counts = (self.guesses == self.TARGETS[self.target_index]).sum(1)
        return memrl.Step.after(self.get_observations(), np.where(terminal, match_counts, 0), terminal, False)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    # The DND cannot solve the task: training is random, and with discount 0 only the last action has a value.
    settings = {
        "env.count": 16,
        "steps": 6000,
        "eval_episodes": 0,
        "threads": 1,
        "agent.routes": 20,
        "agent.discount": 0,
        "agent.round_every": 0,
        "agent.plan_sweeps": 0,
        "agent.epsilon": 1,
        "agent.hold": 1,
        "agent.neighbours": 1,
        "agent.horizon": 50,
    }
    output_directory = tmp_path_factory.mktemp("trajectory_following")
    return memrl.train("nec", f"{__name__}:SequenceGuessingEnv", settings, out=output_directory, quiet=True)


def test_follower_repeats_best_episode_of_each_sequence_in_evaluation(trained_run):
    buffer = trained_run.agent.retracing.routes
    returns = set()
    for episode in trained_run.inspect(episodes=6, steps=400).episodes:
        read = episode[-1].memories["route"]
        returns.add(read.value.item())
        stored_actions = buffer.trajectories[read.entries.item()].actions[-SEQUENCE_LENGTH:]
        assert [step.action for step in episode[-SEQUENCE_LENGTH:]] == stored_actions.tolist()
        (record,) = (record for record in episode[-1].records() if record["memory"] == "route")
        assert np.array_equal(record["observation"], episode[-1].observation)
        assert trained_run.explain(episode[20].observation).action == episode[20].action
    assert max(returns) == max(buffer.returns.values())
    assert min(returns) >= 19  # a random policy averages 13.7


def test_follower_ends_initial_pause_consistently_in_training(trained_run):
    # The first 32 episodes started before any trajectory was stored, or while the best one was changing.
    first_actions = [
        trajectory.actions[-SEQUENCE_LENGTH]
        for trajectory_id, trajectory in trained_run.agent.retracing.routes.trajectories.items()
        if trajectory_id >= 32
    ]
    assert len(first_actions) > 5
    assert len(set(first_actions)) == 1


@pytest.mark.parametrize(
    "overrides", [{"agent.eval_retrace": False}, {"agent.eval_epsilon": 1}, {"env.noise": 1e-3}]
)
def test_follower_scores_like_random_policy_without_exact_repeats(trained_run, overrides):
    assert memrl.evaluate(trained_run.path, overrides, episodes=20, trust=True).return_mean < 18


@torch.no_grad()
def test_follower_respects_action_mask(trained_run):
    agent = trained_run.agent
    step = memrl.Step.start(np.array([[-1] * SEQUENCE_LENGTH + [0]], np.float32))
    rng = np.random.default_rng(0)
    unmasked = agent.act(step, agent.initial(1), memrl.Mode(rng, training=False, evidence=True))
    allowed = np.arange(3)[None] != unmasked.action
    masked = agent.act(
        step, agent.initial(1), memrl.Mode(rng, training=False, evidence=True, allowed=allowed)
    )
    assert unmasked.reads["route"].weights.item() == 1
    assert masked.action != unmasked.action
    assert masked.reads["route"].weights.item() == 0


@pytest.mark.parametrize(("truncated", "expected_forced_steps"), [(True, 0), (False, 150)])
def test_follower_does_not_lock_training_into_stalled_trajectory(truncated, expected_forced_steps):
    follower = TrajectoryFollower(TrajectoryFollowingSettings(routes=5), env_count=1, action_count=2)
    observation = np.zeros((1, 1), np.float32)
    step = memrl.Step.after(observation, 0, False, False)
    action = np.ones(1, int)
    for outcome in step, step, memrl.Step.after(observation, 0, not truncated, truncated):
        follower.add_step(step, action, outcome)
    mode = memrl.Mode(np.random.default_rng(0), training=True)
    forced_steps = 0
    for _ in range(200):
        (_, is_forced), _ = follower.force_stored_actions(
            step, follower.init_state(1), init_action_repeat_state(1), mode
        )
        forced_steps += is_forced.item()
        follower.add_step(step, action, step)
    assert forced_steps == expected_forced_steps


@pytest.mark.parametrize("cycle", [[1], [1, 2, 3]])
def test_follower_leaves_cycle_and_resumes_after_unmatched_observation(cycle):
    follower = TrajectoryFollower(TrajectoryFollowingSettings(routes=5, eval_epsilon=0), 1, 2)
    steps = [
        memrl.Step.after(np.full((1, 1), value, np.float32), 0, value == 9, False) for value in range(10)
    ]
    for value, next_value in pairwise([*cycle, 9]):
        follower.add_step(steps[value], np.ones(1, int), steps[next_value])
    mode = memrl.Mode(np.random.default_rng(0), training=False)
    state = follower.init_state(1)
    forced = []
    for value in [*cycle * 400, 0, *cycle]:
        (_, is_forced), state = follower.force_stored_actions(
            steps[value], state, init_action_repeat_state(1), mode
        )
        forced.append(is_forced.item())
    assert forced == [1] * 300 * len(cycle) + [0] * (100 * len(cycle) + 1) + [1] * len(cycle)


def test_routes_is_zero_for_format_1_run_without_that_setting(train):
    settings = "agent=nec env=atari env.game=breakout steps=8 env.max_frames=8 env.count=1"
    old_run, new_run = train(f"{settings} agent.routes=0"), train(settings)
    config_file = old_run.path / "config.yaml"
    text = re.sub(r"  (routes|eval_retrace):.*\n", "", config_file.read_text())
    config_file.write_text(re.sub(r"(?m)^format: \d+", "format: 1", text))
    assert memrl.config(config=config_file).agent.routes == 0
    assert memrl.load(old_run.path).agent.settings.routes == 0
    comparison = memrl.compare(old_run.path, new_run.path)
    assert [group.settings["agent.routes"] for group in comparison.groups] == [0, 100]
    assert any("agent.eval_retrace" in note for note in comparison.notes)
    assert not any("agent.eval_retrace" in note for note in memrl.compare(old_run.path).notes)
