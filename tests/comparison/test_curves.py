import numpy as np
import pytest

import memrl


@pytest.fixture
def comparison(write_run, runs_directory):
    episodes = [
        (100, 2, 0, "actor"),
        (100, 4, 0, "actor"),
        (200, -99, 1, "explorer"),
        (600, -99, 1, "trial"),
        (950, 7, 1, "actor"),
    ]
    write_run(0, 8.0, episodes=episodes, evaluations=[(500, 2.0)])
    write_run(1, 6.0, episodes=[(200, 1, 0, "actor")], evaluations=[(250, 0.0), (750, 4.0)])
    return memrl.compare(runs_directory)


def test_return_curve_counts_only_policy_episodes(comparison):
    curve = comparison.curve("dqn", "return")
    assert curve.steps.tolist() == list(range(200, 1001, 100))
    assert curve.seconds == pytest.approx(curve.steps / 100)
    assert curve.values.tolist() == [[3] * 8 + [7], [1] * 9]


def test_failure_curve_counts_all_roles(comparison):
    curve = comparison.curve("dqn", "failures")
    assert curve.values[0, np.isin(curve.steps, [0, 180, 200, 600, 1000])].tolist() == [0, 0, 1, 2, 3]


def test_evaluation_curve_interpolates_seeds_over_shared_range(comparison):
    curve = comparison.curve("dqn", "evaluation")
    assert curve.steps.tolist() == [500, 750, 1000]
    assert curve.values.tolist() == [[2, 5, 8], [2, 4, 6]]


def test_curves_stay_accurate_after_downsampling(write_run):
    run_directory = write_run(steps=50_000, episodes=[(step, step, 1, "train") for step in range(1, 50_001)])
    comparison = memrl.compare(run_directory)
    assert comparison.curve("dqn").values[0] == pytest.approx(np.arange(500, 50_000, 1000), abs=10)
    assert comparison.curve("dqn", "failures").values[0, -1] == 50_000
