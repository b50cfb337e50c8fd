import numpy as np
import pytest
from helpers.runs import FORMAT_1_DIRECTORY

import memrl


def test_record_episodes_matches_evaluation(train):
    run = train("agent=nec env=gym steps=300")
    lengths = [len(episode) for episode in run.inspect(episodes=4, seed=3).episodes]
    assert np.mean(lengths) == run.evaluate(4, seed=3).length_mean

    truncated = run.inspect(steps=lengths[0] + 2, seed=3)
    assert truncated.finished == [True, False]
    assert len(truncated.episodes[1]) == 2


def test_record_observations_selects_greedy_action(train):
    run = train("agent=dqn env=gym steps=10 agent.eval_epsilon=1")
    for observation in np.random.default_rng(0).normal(size=(12, 4)):
        explanation = run.explain(observation)
        assert explanation.action == explanation.values.argmax()


def test_record_observations_keeps_action_selected_by_read(train):
    run = train("agent=nec env=helpers.components:Corridor steps=600 agent.routes=5 env.start=3")
    recorded = run.inspect(1).episodes[0][0]
    assert recorded.memories["route"].found.any()
    run.agent.memory.get_entries(recorded.action).values.fill_(-100)
    explanation = run.explain(recorded.observation, recorded.pose)
    assert explanation.values.argmax() != recorded.action
    assert explanation.action == recorded.action


def test_record_observations_reproduces_recorded_episode():
    run = memrl.load(FORMAT_1_DIRECTORY / "neural_map")
    episode = run.inspect(1, 5).episodes[0]
    expected = episode[-1]
    actual = run.explain([step.observation for step in episode], [step.pose for step in episode])
    assert np.array_equal(actual.values, expected.values)
    assert actual.expected_return == expected.expected_return
    assert np.array_equal(actual.memories["memory"].weights, expected.memories["memory"].weights)


def test_record_observations_validates_pose_and_pixels():
    run = memrl.load(FORMAT_1_DIRECTORY / "neural_map")
    step = run.inspect(1, 1).episodes[0][0]
    with pytest.raises(memrl.InputError, match=r"pose=\(x, y, heading\) is required"):
        run.explain(step.observation)
    with pytest.raises(memrl.InputError, match="expected 1 poses, one for each observation, got 2"):
        run.explain(step.observation, [step.pose, step.pose])
    with pytest.raises(memrl.InputError, match=r"integers from 0 to 255, got \d+\.5"):
        run.explain(step.observation + 0.5, step.pose)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([1, 2, 3], r"must be float32 \[4\], got shape \[3\]"),
        ({"a": 1}, "non-numeric or ragged dict"),
        ([0, 0, 0, np.nan], "got NaN"),
        ((np.zeros(4), {}), "non-numeric or ragged tuple"),
    ],
)
def test_record_observations_rejects_invalid_observation(observation, message):
    with pytest.raises(memrl.InputError, match=message):
        memrl.load(FORMAT_1_DIRECTORY / "mfec").explain(observation)
