import numpy as np
import pytest
import torch

from memrl import FixedEncoder, NetworkEncoder, ObservationSpec, unpack


def test_encoders_accept_packed_image_and_features():
    image, vector = np.arange(81, dtype=np.uint8), np.array([1.5, -2], np.float32)
    packed = torch.from_numpy(np.concatenate([image, vector.view(np.uint8)])).repeat(2, 1)
    spec = ObservationSpec((89,), "uint8", images=((1, 9, 9),))
    images, features = unpack(packed, spec)
    assert images[0][1, 0, 1, 0] == 9
    assert features.tolist() == [[1.5, -2]] * 2
    assert NetworkEncoder(spec, 5)(packed).shape == (2, 5)
    assert FixedEncoder(spec, 5)(packed).shape == (2, 5)


def test_fixed_encoder_normalization_skips_binary_and_constant_features():
    encoder = FixedEncoder(ObservationSpec((3,), "float32"), 8)
    observations = torch.tensor([[10.0, 0, 7], [30, 1, 7]])
    encoder.fit_normalization(observations)
    assert encoder(observations).tolist() == [[-1, 0, 7], [1, 1, 7]]


@pytest.mark.parametrize("shallow", [False, True])
def test_network_encoder_bfloat16_approximates_float32_outputs_and_gradients(shallow):
    images = torch.randint(256, (4, 2, 36, 36), dtype=torch.uint8)
    results = []
    for precision in "float32", "bfloat16":
        torch.manual_seed(0)
        encoder = NetworkEncoder(ObservationSpec((2, 36, 36), "uint8"), 16, "dqn", shallow, precision)
        outputs = encoder(images)
        outputs.square().sum().backward()
        results.append((outputs, next(encoder.parameters()).grad))
    for exact, rounded in zip(*results, strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (exact - rounded).norm() < 0.15 * exact.norm()
