"""Locates the agent's sprite in grayscale frames, by the intensities whose motion the actions predict."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from memrl.buffers.replay_buffer import Replay
from memrl.utils.torch_utils import apply_in_chunks

_INTENSITY_COUNT = 256
_MAX_FIT_STEPS = 4096
_LAGS = (2, 5)  # steps from an action to the motion attributed to it; some games respond slowly
_MAX_FLOW = 4  # pixels of displacement over the first lag
_CANDIDATE_COUNT = 4  # intensities from which a fit starts
_REFINEMENT_COUNT = 4
_SPRITE_RADIUS = 3  # pixels
_EARLIER_FRAME_WEIGHT = 0.3  # sprites flicker, so earlier frames contribute too
_BACKGROUND_STRIDE = 10  # steps between the frames from which the background is estimated
_FLOW_VARIANCE_EPSILON = 0.01
_PSEUDOCOUNT = 20  # pixels; lowers the weight of rare intensities
_CHUNK_SIZE = 64


def build_gaussian_kernel(centers: Tensor, stds: Tensor | float, length: int) -> Tensor:
    """Return 1-D Gaussian filters [*centers.shape, length], each of which sums to about 1."""
    stds = torch.as_tensor(stds)[..., None]
    z_scores = (torch.arange(length) - centers[..., None]) / stds
    kernel = (-0.5 * z_scores.square()).exp() / (2.5 * stds)  # 2.5 ≈ sqrt(2π)
    return kernel.where(kernel > 1e-5, 0)  # the tails would be subnormal floats, which are very slow


class SpriteLocator(nn.Module):
    """Finds the densest cluster of the sprite's intensities. Before `fit`, it reports the sprite as hidden.

    Attributes:
        background: The median intensity of each pixel, uint8 [height, width].
        intensity_weights: How strongly a foreground pixel of each intensity indicates the sprite, [256].
    """

    background: Tensor
    intensity_weights: Tensor
    y_filter: Tensor
    x_filter: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.register_buffer("background", torch.zeros(height, width, dtype=torch.uint8))
        self.register_buffer("intensity_weights", torch.zeros(_INTENSITY_COUNT))
        self.register_buffer("y_filter", _build_downsampling_filter(height), persistent=False)
        self.register_buffer("x_filter", _build_downsampling_filter(width), persistent=False)

    @property
    def is_fitted(self) -> bool:
        return bool(self.intensity_weights.any())

    def forward(self, frames: Tensor) -> Tensor:
        """Map uint8 frames [batch, T, height, width] to the sprite's (y, x), or to (1, 1) if hidden."""
        foreground = frames * (frames != self.background)
        weights = self.intensity_weights.index_select(0, foreground.flatten().int()).view(frames.shape)
        weights = weights[:, -1] + _EARLIER_FRAME_WEIGHT * weights[:, :-1].sum(1)
        heatmap = self.y_filter @ weights @ self.x_filter.T
        peak = heatmap.flatten(1).argmax(1)
        return 2 * torch.stack([peak // heatmap.shape[2], peak % heatmap.shape[2]], 1) + 1

    def fit(self, replay: Replay) -> float:
        """Fit the background and the intensity weights to the oldest steps in `replay`.

        The actions of those steps must be random. Otherwise, objects that the policy reacts to would also
        appear to be controlled by the actions.

        Returns:
            The variance of the sprite's direction of motion that the actions explain.
        """
        rollout = _RandomRollout.from_replay(replay)
        self.background.copy_(torch.from_numpy(rollout.background))
        frames = torch.as_tensor(rollout.frames, device=self.intensity_weights.device)
        best_score = -np.inf
        best_weights = np.zeros(_INTENSITY_COUNT)
        for intensity in np.argsort(-rollout.score_intensities(), kind="stable")[:_CANDIDATE_COUNT]:
            weights = np.eye(_INTENSITY_COUNT)[intensity]
            for _ in range(_REFINEMENT_COUNT):  # a sprite has several intensities, and resizing adds more
                self.intensity_weights.copy_(torch.from_numpy(weights))
                positions = apply_in_chunks(self, frames, _CHUNK_SIZE).cpu().numpy()
                is_visible = positions.max(1) > 1
                score = rollout.score_positions(positions, is_visible)
                if score > best_score:
                    best_score = score
                    best_weights = weights
                weights = rollout.estimate_intensity_weights(positions, is_visible)
        self.intensity_weights.copy_(torch.from_numpy(best_weights))
        return best_score


def _build_downsampling_filter(length: int) -> Tensor:
    """Return a Gaussian blur with stride 2, [length // 2, length]."""
    return build_gaussian_kernel(torch.arange(0.5, length - 1, 2), 2.0, length)


@dataclass(frozen=True)
class _RandomRollout:
    """Consecutive steps of a random policy."""

    frames: np.ndarray  # [step, 1, height, width]
    background: np.ndarray  # [height, width]
    one_hot_actions: np.ndarray  # [step, action]
    lagged_steps: list[np.ndarray]  # for each lag, the index of the later step, clipped to the episode
    foreground_pixels: tuple[np.ndarray, ...]  # the step, y, x and intensity of each

    @classmethod
    def from_replay(cls, replay: Replay) -> _RandomRollout:
        ids = np.arange(replay.oldest, replay.newest + 1)
        ids = ids[replay.kept(ids)][:_MAX_FIT_STEPS]
        frames = replay.observations(ids)[:, -1:]
        images = frames[:, 0]
        background_samples = images[::_BACKGROUND_STRIDE]
        background = np.sort(background_samples, 0)[len(background_samples) // 2]
        actions = replay.get("action", ids)
        one_hot_actions = np.eye(actions.max() + 1)[actions]
        lagged_steps = []
        for lag in _LAGS:
            lagged_ids = replay.ahead(ids, lag)
            lagged_steps.append(np.searchsorted(ids, np.where(lagged_ids > ids[-1], ids, lagged_ids)))
        coordinates = np.nonzero((images != background) & (images > 0))
        return cls(frames, background, one_hot_actions, lagged_steps, (*coordinates, images[coordinates]))

    def score_intensities(self) -> np.ndarray:
        """Return the fraction of each intensity's optical-flow variance that the actions explain, [256]."""
        steps, y, x, intensities = self.foreground_pixels
        images = self.frames[:, 0]
        padding = (0, 0), (_MAX_FLOW, _MAX_FLOW), (_MAX_FLOW, _MAX_FLOW)
        foreground = np.pad(images * (images != self.background), padding)
        step_count, _, padded_width = foreground.shape
        lagged_pixels = np.ravel_multi_index(
            (self.lagged_steps[0][steps], y + _MAX_FLOW, x + _MAX_FLOW), foreground.shape
        )
        scores = np.zeros(_INTENSITY_COUNT)
        for stride in padded_width, 1:  # the y axis, then the x axis
            # Each pixel votes for the direction in which its intensity reappears in the lagged frame.
            votes = np.zeros(len(intensities), np.int64)
            for shift in stride * np.arange(1, _MAX_FLOW + 1):
                votes += foreground.take(lagged_pixels + shift) == intensities
                votes -= foreground.take(lagged_pixels - shift) == intensities
            totals = np.bincount(steps * _INTENSITY_COUNT + intensities, votes, step_count * _INTENSITY_COUNT)
            flow = np.sign(totals).reshape(step_count, _INTENSITY_COUNT)
            scores += self._compute_explained_variance(flow) / (flow.var(0) + _FLOW_VARIANCE_EPSILON)
        return scores

    def score_positions(self, positions: np.ndarray, is_visible: np.ndarray) -> float:
        """Return the action-explained variance of the direction of motion of `positions` [step, 2]."""
        score = 0.0
        for lag, lagged_steps in zip(_LAGS, self.lagged_steps, strict=True):
            displacements = positions[lagged_steps] - positions
            max_displacement = 8 + 2 * lag  # a larger one indicates a false detection
            is_valid = (
                is_visible & is_visible[lagged_steps] & (np.abs(displacements).max(1) < max_displacement)
            )
            directions = np.where(is_valid[:, None], np.sign(displacements), 0)
            score += self._compute_explained_variance(directions).sum()
        return score

    def estimate_intensity_weights(self, positions: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
        """Weight each intensity by the fraction of its foreground pixels that are near `positions`."""
        steps, y, x, intensities = self.foreground_pixels
        distances = np.maximum(abs(y - positions[steps, 0]), abs(x - positions[steps, 1]))
        is_near = is_visible[steps] & (distances <= _SPRITE_RADIUS)
        near_counts = np.bincount(intensities[is_near], minlength=_INTENSITY_COUNT)
        total_counts = np.bincount(intensities, minlength=_INTENSITY_COUNT)
        # Cubing suppresses the intensities that the sprite shares with large objects.
        return (near_counts / (total_counts + _PSEUDOCOUNT)) ** 3

    def _compute_explained_variance(self, values: np.ndarray) -> np.ndarray:
        """Return the between-action variance of each column of `values` [step, n]."""
        sums = self.one_hot_actions.T @ (values - values.mean(0))
        action_counts = self.one_hot_actions.sum(0).clip(1)
        return (sums**2 / action_counts[:, None]).sum(0) / len(values)
