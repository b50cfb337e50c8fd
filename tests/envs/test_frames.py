import numpy as np
import pytest
from memrl.envs.frames import resize_frame


def test_resize_frame_averages_blocks_for_integer_factors():
    frame = np.random.default_rng(0).integers(256, size=(3, 12, 16), dtype=np.uint8)
    block_means = frame.reshape(3, 4, 3, 4, 4).mean((2, 4))
    assert np.abs(resize_frame(frame, 4, 4) - block_means).max() <= 0.6


@pytest.mark.parametrize("size", [(84, 84), (30, 40), (7, 13), (80, 80), (1, 1), (120, 160)])
def test_resize_frame_does_not_mix_channels(size):
    frame = np.broadcast_to(np.uint8([255, 0, 90])[:, None, None], (3, 120, 160))
    resized = resize_frame(frame, *size)
    assert resized.shape == (3, *size)
    assert [np.unique(plane).tolist() for plane in resized] == [[255], [0], [90]]
