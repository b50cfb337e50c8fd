"""The egocentric encoder and its sprite locator, on a game with one controlled sprite and two others."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import memrl
from memrl.networks.egocentric_encoder import EgocentricEncoder

DISPLACEMENTS = np.array([[0, 0], [-2, 0], [2, 0], [0, -2], [0, 2]])
NEC_ON_CHASE = (
    f"agent=nec env={__name__}:SpriteChaseEnv env.count=8 agent.encoder=centred agent.plan_sweeps=0 "
    "agent.horizon=20 agent.discount=0.3 agent.kernel=relative agent.round_every=1000 agent.round_growth=1"
)


class SpriteChaseEnv(memrl.Env):
    """Actions move sprite 0, for a reward if it approaches sprite 1, which respawns on contact.

    Sprite 2 moves randomly.
    """

    def __init__(self, settings):
        self.positions = np.zeros((settings.count, 3, 2), int)
        self.frames = np.zeros((settings.count, 2, 40, 48), np.uint8)
        self.time = np.zeros(settings.count, int)
        self.rng = np.random.default_rng(0)
        self.spec = memrl.EnvSpec(memrl.ObservationSpec((2, 40, 48), "uint8", 2), spaces.Discrete(5))

    def render_frames(self, env_indices):
        self.frames[env_indices, 0] = self.frames[env_indices, 1]
        self.frames[env_indices, 1] = 30
        for env_index in env_indices:
            for (y, x), intensity in zip(self.positions[env_index, ::-1], (60, 250, 120), strict=True):
                self.frames[env_index, 1, y - 1 : y + 2, x - 1 : x + 2] = intensity
        return self.frames[env_indices]

    def reset(self, rows, seeds):
        self.positions[rows] = self.rng.integers(2, 38, (len(rows), 3, 2))
        self.frames[rows] = 0
        self.time[rows] = 0
        return memrl.Step.start(self.render_frames(rows))

    def step(self, actions):
        reward = (DISPLACEMENTS[actions] * np.sign(self.positions[:, 1] - self.positions[:, 0])).sum(1) / 2
        self.positions[:, 0] += DISPLACEMENTS[actions]
        self.positions[:, 2:] += DISPLACEMENTS[self.rng.integers(5, size=(len(actions), 1))]
        is_touching = np.abs(self.positions[:, 0] - self.positions[:, 1]).max(1) <= 3
        self.positions[is_touching, 1] = self.rng.integers(2, 38, (is_touching.sum(), 2))
        self.positions = self.positions.clip(2, 37)
        self.time += 1
        return memrl.Step.after(self.render_frames(np.arange(len(actions))), reward, False, self.time >= 100)


def test_sprite_locator_finds_controlled_sprite_after_checkpoint_roundtrip(train):
    run = train(f"{NEC_ON_CHASE} steps=1000")
    env = SpriteChaseEnv(memrl.EnvSettings(count=200))
    frames = torch.from_numpy(env.reset(np.arange(200), None).observation)
    positions = memrl.load(run.path, trust=True).agent.key_encoder.encoder.locator(frames)
    assert np.abs(positions.numpy() - env.positions[:, 0]).max() <= 2


def test_egocentric_encoder_local_maps_are_translation_invariant():
    encoder = EgocentricEncoder(memrl.ObservationSpec((2, 84, 84), "uint8", 2), 8)
    encoder.locator.intensity_weights[90] = 1
    frames = torch.zeros(3, 2, 84, 84)
    for frame, (y, x, object_offset) in zip(frames, [(30, 30, 8), (44, 50, 8), (30, 30, -8)], strict=True):
        frame[:, y : y + 2, x : x + 2] = 90
        frame[1, y, x + object_offset] = 200
    feature_maps = encoder.compute_feature_maps(frames.byte())
    torch.testing.assert_close(feature_maps[0, 1:4], feature_maps[1, 1:4])
    torch.testing.assert_close(feature_maps[0, 0], feature_maps[2, 0])
    assert not torch.allclose(feature_maps[0, 0], feature_maps[1, 0])
    motion_peaks = [divmod(int(feature_maps[index, 2].argmax()), 9) for index in (0, 2)]
    assert motion_peaks == [(4, 6), (4, 2)]


@pytest.mark.slow
def test_egocentric_encoder_outperforms_random_projection(train):
    settings = f"{NEC_ON_CHASE} agent.eval_epsilon=0.1 steps=6000"
    # A random policy has mean return 0.
    assert train(f"{settings} agent.encoder=centred").evaluate(30).return_mean > 8
    assert train(f"{settings} agent.encoder=fixed").evaluate(30).return_mean < 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env=gym agent.encoder=centred", "grayscale frames"),
        ("env=atari env.stack=1", "grayscale frames"),
        ("env=atari agent.round_every=5000", "random actions"),
        ("env=atari agent.key_loss=temporal", "nothing to train"),
    ],
)
def test_egocentric_encoder_rejects_incompatible_settings(train, settings, message):
    with pytest.raises(memrl.InputError, match=message):
        train(f"agent=nec {settings}")
