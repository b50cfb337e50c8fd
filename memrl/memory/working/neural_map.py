"""The Neural Map (Parisotto and Salakhutdinov 2017): a grid of vectors, written at the agent's position.

Names follow the paper: s is the state embedding, r the global read, q the query, alpha the attention
weights, c the context read, m the vector in the agent's cell, and w the vector that replaces m.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from memrl.errors import InputError
from memrl.memory.base import MemorySettings, Read, WorkingMemory, sources_of
from memrl.settings import structural_setting
from memrl.step import EnvSpec, Step

# The map M [env, cell, channel], and the step ID that last wrote each cell, or -1.
# The cell at (x, y) has index y * cells + x.
MapState = tuple[Tensor, Tensor]

_SUMMARY_FAN_IN_PER_FILTER = 32  # the assumed number of nonzero positions in the convolution's output


@dataclass
class NeuralMapSettings(MemorySettings):
    """The settings of `NeuralMap`."""

    cells: int = structural_setting(8, "Number of cells along each side of the map", low=1, high=32)
    channels: int = structural_setting(32, "Size of the vector in a cell", low=2, high=1024)
    filters: int = structural_setting(8, "Filters of the global read's 3x3 convolution", low=1, high=256)
    write: Literal["gru", "hard"] = structural_setting(
        "gru", "Update of the agent's cell: gru for a gated update, or hard to overwrite it"
    )
    key_value: bool = structural_setting(False, "Split each cell into a key half and a value half")
    ego: bool = structural_setting(False, "Center the map on the agent for the global read")

    def __post_init__(self) -> None:
        if self.key_value and self.channels % 2:
            raise InputError(
                f"agent.memory.key_value=true needs an even agent.memory.channels, got {self.channels}"
            )


class NeuralMap(WorkingMemory):
    """A 2D grid of vectors, read by a convnet and by attention. A working memory; needs a pose.

    The state is always in world coordinates. The egocentric map is a shifted view of it, with 2 * cells - 1
    cells per side so that nothing is cropped, and it affects only the global read.
    """

    Settings = NeuralMapSettings
    uses_pose = True
    # See `_build_index_tables`.
    neighbor_indices: Tensor
    neighbor_mask: Tensor
    ego_indices: Tensor

    def __init__(self, settings: NeuralMapSettings, inputs: int, env: EnvSpec) -> None:
        super().__init__()
        if not (env.has_pose and env.bounds):
            raise InputError("a neural map needs a pose and its bounds, which this env does not provide")
        self.settings = settings
        self.env = env
        cells, channels, filters = settings.cells, settings.channels, settings.filters
        self.key_size = channels // 2 if settings.key_value else channels
        view_side = 2 * cells - 1 if settings.ego else cells
        self.feature_size = view_side**2 * filters
        self.size = 2 * channels + self.key_size

        # Without a bias the convolution is linear in the map, so `unroll` can update it one cell at a time.
        self.convolution = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        self.summary = nn.Linear(self.feature_size, channels)
        self.query = nn.Linear(inputs + channels, self.key_size)
        writer_input_size = inputs + channels + self.key_size
        self.writer: nn.Module
        if settings.write == "gru":
            gru = nn.GRUCell(writer_input_size, channels)
            # Large update gate biases make some channels slow, so staying in a cell does not erase a cue.
            gru.bias_hh.detach()[channels : 2 * channels] = torch.linspace(-1, 3, channels)
            self.writer = gru
        else:
            self.writer = nn.Linear(writer_input_size + channels, channels)
        # Most cells are zero, so the default initialization would make the global read nearly constant.
        nn.init.normal_(self.convolution.weight, std=1 / math.sqrt(channels))
        nn.init.normal_(self.summary.weight, std=1 / math.sqrt(_SUMMARY_FAN_IN_PER_FILTER * filters))

        for name, table in _build_index_tables(cells, filters).items():
            self.register_buffer(name, table, persistent=False)

    def initial(self, count: int) -> MapState:
        shape = (count, self.settings.cells**2)
        grid = self.neighbor_mask.new_zeros(*shape, self.settings.channels)
        return grid, self.neighbor_indices.new_full(shape, -1)

    def get_cell_indices(self, step: Step) -> np.ndarray:
        """Return the cell index of each pose. A pose outside the env's bounds maps to the nearest cell."""
        assert step.pose is not None
        cells = self.settings.cells
        coordinates = np.clip(self.env.relative_position(step.pose) * cells, 0, cells - 1).astype(int)
        return coordinates[..., 1] * cells + coordinates[..., 0]

    def forward(self, x: Tensor, state: MapState, step: Step) -> tuple[Read, MapState]:
        grid, sources = state
        cell_indices = torch.as_tensor(self.get_cell_indices(step), device=x.device)
        agent_cells = (torch.arange(len(x), device=x.device), cell_indices)
        r = self._compute_global_read(self._convolve_map(grid), cell_indices)
        keys, values = self._split_keys_values(grid)
        alpha = (self._compute_query(x, r) @ keys.mT).softmax(-1)
        c = (alpha @ values)[:, 0]
        w = self._compute_write(x, r, c, grid[agent_cells])
        read = Read(
            torch.cat([r, c, w], 1),
            weights=alpha[:, 0],
            entries=torch.arange(grid.shape[1], device=x.device).expand_as(sources),
            values=values,
            sources=sources,
            written=cell_indices,
            grid=(self.settings.cells, self.settings.cells),
        )
        next_sources = sources.index_put(agent_cells, sources_of(step, x.device))
        return read, (grid.index_put(agent_cells, w), next_sources)

    def _convolve_map(self, grid: Tensor) -> Tensor:
        image = rearrange(grid, "env (y x) channel -> env channel y x", x=self.settings.cells)
        return rearrange(self.convolution(image), "env filter y x -> env (y x filter)")

    def _compute_global_read(self, convolved: Tensor, cell_indices: Tensor) -> Tensor:
        features = convolved.relu()
        if self.settings.ego:
            ego_features = features.new_zeros(len(cell_indices), self.feature_size)
            features = ego_features.scatter(1, self.ego_indices[cell_indices], features)
        return self.summary(features).tanh()

    def _compute_query(self, s: Tensor, r: Tensor) -> Tensor:
        return self.query(torch.cat([s, r], 1))[:, None]

    def _split_keys_values(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return vectors.chunk(2, -1) if self.settings.key_value else (vectors, vectors)

    def _compute_write(self, s: Tensor, r: Tensor, c: Tensor, m: Tensor) -> Tensor:
        if self.settings.write == "gru":
            return self.writer(torch.cat([s, r, c], 1), m)
        return self.writer(torch.cat([s, r, c, m], 1)).tanh()

    def unroll(self, x: Tensor, state: MapState, steps: Step) -> tuple[Tensor, MapState]:
        """Unroll without copying the map at each step.

        At any time, a cell contains one version: its initial vector, the zero vector after a reset, or one
        of the writes since. Attention runs over all versions, masked to those that are on the map.
        """
        grid, sources = state
        env_count, cell_count, channels = grid.shape
        device = x.device
        cell_index_array = self.get_cell_indices(steps)
        version_array = _compute_cell_versions(cell_index_array, steps.first, cell_count)
        cell_indices = torch.as_tensor(cell_index_array, device=device)
        versions = torch.as_tensor(version_array, device=device)
        log_counts = torch.as_tensor(_compute_log_counts(version_array[:-1])[:, :, None], device=device)
        episode_continues = torch.as_tensor(~steps.first, device=device)
        env_indices = torch.arange(env_count, device=device)

        # m is the sum of an initial vector and an element of `writes`, of which at least one is zero.
        m_versions = versions[:-1].gather(2, cell_indices[..., None])
        initial_ms = grid[env_indices, cell_indices] * (m_versions < cell_count)
        m_write_indices = (m_versions - cell_count).clamp(min=0)[..., None].expand(-1, -1, -1, channels)

        # Maps the change of one cell to the change of the convolution in its 3x3 neighborhood.
        kernel = rearrange(self.convolution.weight, "filter channel y x -> channel (y x filter)")
        neighbor_indices = self.neighbor_indices[cell_indices]
        neighbor_mask = self.neighbor_mask[cell_indices]
        convolved = self._convolve_map(grid)
        initial_keys, initial_values = self._split_keys_values(grid)
        writes = torch.zeros_like(grid[:, :1])  # the zero vector, followed by each w
        outputs = []
        for time, (s, initial_m) in enumerate(zip(x, initial_ms, strict=True)):
            if steps.first[time].any():
                convolved = convolved * episode_continues[time, :, None]
            r = self._compute_global_read(convolved, cell_indices[time])
            q = self._compute_query(s, r)
            write_keys, write_values = self._split_keys_values(writes)
            scores = torch.cat([q.bmm(initial_keys.mT), q.bmm(write_keys.mT)], 2)
            alpha = (scores + log_counts[time, ..., : scores.shape[2]]).softmax(-1)
            initial_alpha, write_alpha = alpha.split([cell_count, time + 1], 2)
            c = initial_alpha.bmm(initial_values).baddbmm(write_alpha, write_values)[:, 0]
            m = initial_m + writes.gather(1, m_write_indices[time])[:, 0]
            w = self._compute_write(s, r, c, m)
            convolved = convolved.scatter_add(
                1, neighbor_indices[time], (w - m) @ kernel * neighbor_mask[time]
            )
            writes = torch.cat([writes, w[:, None]], 1)
            outputs.append(torch.cat([r, c, w], 1))

        write_sources = nn.functional.pad(sources_of(steps, device).T, (1, 0), value=-1)
        final_versions = (env_indices[:, None], versions[-1])
        final_grid = torch.cat([grid, writes], 1)[final_versions]
        final_sources = torch.cat([sources, write_sources], 1)[final_versions]
        return torch.stack(outputs), (final_grid, final_sources)


def _compute_cell_versions(cell_indices: np.ndarray, is_first: np.ndarray, cell_count: int) -> np.ndarray:
    """Return the version in each cell before each step and after the last, shape [time + 1, env, cell].

    Version `i < cell_count` is the initial vector of cell i, `cell_count` is the zero vector, and
    `cell_count + 1 + t` is the write at time t.
    """
    length, env_count = cell_indices.shape
    versions = np.empty((length + 1, env_count, cell_count), np.int64)
    versions[0] = np.arange(cell_count)
    for time in range(length):
        versions[time, is_first[time]] = cell_count
        versions[time + 1] = versions[time]
        versions[time + 1, np.arange(env_count), cell_indices[time]] = cell_count + 1 + time
    return versions


def _compute_log_counts(versions: np.ndarray) -> np.ndarray:
    """Return the log of the number of cells that contain each version, shape [time, env, version].

    As an attention bias, it masks absent versions with -inf and counts the zero vector once per empty cell.
    """
    length, env_count, cell_count = versions.shape
    log_counts = np.full((length, env_count, cell_count + 1 + length), -np.inf, np.float32)
    np.put_along_axis(log_counts, versions, 0, axis=2)
    empty_counts = (versions == cell_count).sum(2)
    np.log(empty_counts, out=log_counts[..., cell_count], where=empty_counts > 0)
    return log_counts


def _build_index_tables(cells: int, filters: int) -> dict[str, Tensor]:
    """Build tables, with one row per cell, of indices into the flattened output of the convolution.

    Returns:
        neighbor_indices: The outputs that depend on the cell, in kernel order.
        neighbor_mask: 1 where that neighbor is inside the map, else 0.
        ego_indices: The index of every output in the egocentric map of an agent in the cell.
    """
    coordinates = torch.cartesian_prod(torch.arange(cells), torch.arange(cells))  # (y, x)
    neighbors = coordinates[:, None] - torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
    clamped_neighbors = neighbors.clamp(0, cells - 1)

    def to_flat_indices(points: Tensor, side: int) -> Tensor:
        return ((points[..., :1] * side + points[..., 1:]) * filters + torch.arange(filters)).flatten(1)

    return {
        "neighbor_indices": to_flat_indices(clamped_neighbors, cells),
        "neighbor_mask": (neighbors == clamped_neighbors).all(2).repeat_interleave(filters, 1).float(),
        "ego_indices": to_flat_indices(coordinates - coordinates[:, None] + cells - 1, 2 * cells - 1),
    }
