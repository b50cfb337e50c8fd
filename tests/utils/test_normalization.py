import numpy as np
from gymnasium import spaces

from memrl.utils.normalization import ActionScaler, ObservationNormalizer

ACTION_SPACE = spaces.Box(np.float32([0, -4, 5]), np.float32([10, 0, 5]))


def test_action_scaler_to_env_scales_and_clips():
    assert ActionScaler(ACTION_SPACE).to_env(np.array([[0.2, -3, 1]])).tolist() == [[6, -4, 5]]


def test_action_scaler_from_env_maps_empty_interval_to_zero():
    assert ActionScaler(ACTION_SPACE).from_env(np.array([[7.5, 0, 5]])).tolist() == [[0.5, 1, 0]]


def test_observation_normalizer_changes_only_at_apply_statistics():
    normalizer = ObservationNormalizer(2)
    normalizer.update(np.array([[1, 7], [5, 7]], np.uint8))
    assert normalizer(np.array([[2.0, 7]])).tolist() == [[2, 7]]
    normalizer.recompute_mean_and_scale()
    assert normalizer(np.array([[2.0, 7], [4, 8]])).tolist() == [[-0.5, 0], [0.5, 10]]
