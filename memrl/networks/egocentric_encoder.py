"""A key encoder for sprite games: a view centered on the agent's sprite, fitted without gradients."""

import numpy as np
import torch
from torch import Tensor, nn

from memrl.buffers.replay_buffer import Replay
from memrl.errors import InputError
from memrl.networks.encoders import FIT_SAMPLE_SIZE, Encoder
from memrl.networks.sprite_locator import SpriteLocator, build_gaussian_kernel
from memrl.step import ObservationSpec
from memrl.utils.torch_utils import apply_in_chunks

_GRID_SIZE = 9  # cells per side of a feature map
_MOTION_THRESHOLD = 8  # intensity difference between consecutive frames
_EDGE_THRESHOLD = 12  # intensity difference between adjacent pixels
_VIEW_SCALE = 14  # pixels; the local view extends to 1.8 times this, with coarser cells toward its border
_CHUNK_SIZE = 64
# The relative variance that each feature map contributes to the key.
_VARIANCE_WEIGHTS = {
    "position": 1.0,
    "local_intensity": 0.5,
    "local_motion": 0.35,
    "local_difference": 0.15,
    "global_motion": 0.3,
    "global_edges": 0.3,
}


class EgocentricEncoder(Encoder):
    """Encodes the position of the agent's sprite, its surroundings, and a coarse view of the full screen.

    `fit_to_replay` locates the sprite, weights the feature maps and projects them by PCA. Until then the
    projection is random.

    Args:
        spec: A stack of at least two grayscale frames.
        size: The maximum output dimension.

    Raises:
        InputError: If the observations have another format.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, spec: ObservationSpec, size: int) -> None:
        super().__init__()
        if not spec.is_image or spec.stack < 2 or spec.shape[0] != spec.stack:
            raise InputError(
                "agent.encoder=centred requires a stack of >= 2 grayscale frames, got "
                f"{spec.dtype} {list(spec.shape)} with stack={spec.stack}; try agent.encoder=fixed"
            )
        _, height, width = spec.shape
        feature_size = len(_VARIANCE_WEIGHTS) * _GRID_SIZE**2
        self.size = min(size, feature_size)
        self.locator = SpriteLocator(height, width)
        self.y_filters = _AxisFilters(height)
        self.x_filters = _AxisFilters(width)
        self.register_buffer("mean", torch.zeros(feature_size))
        self.register_buffer("projection", torch.randn(feature_size, self.size) / feature_size)

    def compute_feature_maps(self, observations: Tensor) -> Tensor:
        """Return [batch, map, grid, grid], with the maps in the order of `_VARIANCE_WEIGHTS`."""
        y, x = self.locator(observations[:, -2:]).T
        previous_frame, frame = observations[:, -2:].float().unbind(1)
        difference = (frame - previous_frame).clamp(-2 * _MOTION_THRESHOLD, 2 * _MOTION_THRESHOLD)
        motion = difference.abs().gt_(_MOTION_THRESHOLD)
        edges = frame.diff(dim=2, prepend=frame[:, :, :1]).abs_().gt_(_EDGE_THRESHOLD)
        channels = torch.stack([frame, motion, difference, edges], 1)
        y_filters, x_filters = self.y_filters, self.x_filters
        position_map = y_filters.position[y, None, :, None] * x_filters.position[x, None, None, :]
        local_maps = y_filters.local_view[y, None] @ channels[:, :3] @ x_filters.local_view[x, None].mT
        global_maps = y_filters.global_view @ channels[:, 1::2] @ x_filters.global_view.T  # motion and edges
        # Square roots of the binary channels increase the influence of small objects.
        local_maps[:, 1].sqrt_()
        return torch.cat([position_map, local_maps, global_maps.sqrt()], 1)

    def forward(self, observations: Tensor) -> Tensor:
        return (self.compute_feature_maps(observations).flatten(1) - self.mean) @ self.projection

    def fit_to_replay(self, replay: Replay, rng: np.random.Generator) -> dict[str, float]:
        """Fit the sprite locator if it is not fitted yet, then fit the projection to a sample of `replay`."""
        metrics = {}
        if not self.locator.is_fitted:
            metrics["keys/steered"] = self.locator.fit(replay)
        observations = replay.observations(replay.sample_ids(rng, FIT_SAMPLE_SIZE))
        self._fit_projection(torch.as_tensor(observations, device=self.mean.device))
        return metrics

    def _fit_projection(self, observations: Tensor) -> None:
        features = apply_in_chunks(self.compute_feature_maps, observations, _CHUNK_SIZE).flatten(2).double()
        variances, mean = torch.var_mean(features, 0, correction=0)
        map_variances = variances.sum(1, keepdim=True)
        target_variances = features.new_tensor([*_VARIANCE_WEIGHTS.values()])[:, None]
        scales = (target_variances / map_variances).sqrt().where(map_variances > 1e-9, 0)
        scaled = ((features - mean) * scales).flatten(1)
        principal_axes = torch.linalg.eigh(scaled.T @ scaled).eigenvectors[:, -self.size :]
        self.mean.copy_(mean.flatten())
        self.projection.copy_(scales.expand_as(mean).reshape(-1, 1) * principal_axes)


class _AxisFilters(nn.Module):
    """Separable Gaussian filters that pool one image axis into `_GRID_SIZE` cells."""

    position: Tensor  # [sprite coordinate, cell]
    local_view: Tensor  # [sprite coordinate, cell, pixel]
    global_view: Tensor  # [cell, pixel]

    def __init__(self, length: int) -> None:
        super().__init__()
        cell_size = length / _GRID_SIZE
        grid_points = torch.linspace(0, length - 1, _GRID_SIZE)
        position = build_gaussian_kernel(grid_points, 0.85 * cell_size, length).T * 2 * cell_size

        uniform_offsets = np.linspace(-1, 1, _GRID_SIZE)
        offsets = _VIEW_SCALE * (uniform_offsets + 0.8 * uniform_offsets**3)
        local_centers = torch.tensor(np.arange(length)[:, None] + offsets, dtype=torch.float32)
        local_stds = torch.tensor(0.55 * np.gradient(offsets), dtype=torch.float32)
        local_view = build_gaussian_kernel(local_centers, local_stds, length)

        cell_centers = (torch.arange(_GRID_SIZE) + 0.5) * cell_size - 0.5
        global_view = build_gaussian_kernel(cell_centers, 0.7 * cell_size, length)

        self.register_buffer("position", position, persistent=False)
        self.register_buffer("local_view", local_view, persistent=False)
        self.register_buffer("global_view", global_view, persistent=False)
