"""The table of steps that a report can show: the recorded steps, then the training steps they retrieved."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from memrl.env import Env
from memrl.inspection.encoding import ImageAtlas, encode_array
from memrl.inspection.recording import RecordedStep
from memrl.inspection.training_history import TrainingHistory

# Sentinels for an atlas index or a step index, as in assets/decode.js.
_MISSING = -1  # the run does not have it
_OMITTED = -2  # it did not fit in the size budget

_PLAYBACK_STEPS = 20  # subsequent steps that the report plays after a source step
_SUCCESSOR_RANK_FACTOR = 6  # a source's successor has the priority of a source with this multiple of its rank
_CHUNK_SIZE = 512  # frames added between checks of the budget
_MAX_ELEMENTS_PER_BYTE = 8  # bounds the encoding time of images that compress very well


class StepTable:
    """Steps with their observations, poses and successors. A step's action and reward are those after it.

    The recorded steps come first, so a recorded step has the same index here as in `recorded_steps`.
    """

    def __init__(self, recorded_steps: Sequence[RecordedStep], history: TrainingHistory, env: Env) -> None:
        self._recorded_steps = recorded_steps
        self._history = history
        self._env = env
        self._observation_atlas = ImageAtlas()
        self._frame_atlas = ImageAtlas()
        self._ids = np.concatenate([recorded.step.id for recorded in recorded_steps])
        observations = [recorded.step.observation[0] for recorded in recorded_steps]
        self._observation_indices = self._add_observations(observations)
        frames = {
            index: recorded.frame
            for index, recorded in enumerate(recorded_steps)
            if recorded.frame is not None
        }
        self._frame_indices = np.full(len(recorded_steps), _MISSING)
        self._frame_indices[list(frames)] = self._frame_atlas.add(list(frames.values()))

    @property
    def atlas_bytes(self) -> int:
        """The encoded size of the frames and observations added so far."""
        return self._frame_atlas.encoded_bytes + self._observation_atlas.encoded_bytes

    def add_source_steps(self, ids: np.ndarray, ranks: np.ndarray, budget_bytes: float) -> None:
        """Add the training steps among `ids`, and as many of their and their successors' frames as fit.

        Args:
            ids: The source IDs of the retrieved items, with duplicates, shape [count].
            ranks: The priority of each, where lower is added first, shape [count].
            budget_bytes: The size budget for the frames.
        """
        is_training_step = self._history.is_training_step(ids)
        ids, ranks = _deduplicate_by_min_rank(ids[is_training_step], ranks[is_training_step])
        is_stored = self._history.is_stored(ids)
        sentinels = np.where(is_stored, _OMITTED, _MISSING)
        atlas_index_by_id = dict(zip(ids.tolist(), sentinels.tolist(), strict=True))

        atlas = self._observation_atlas
        max_bytes = atlas.encoded_bytes + budget_bytes
        max_elements = atlas.element_count + budget_bytes * _MAX_ELEMENTS_PER_BYTE
        candidate_ids = self._sort_with_successors(ids[is_stored], ranks[is_stored])
        for start in range(0, len(candidate_ids), _CHUNK_SIZE):
            if atlas.encoded_bytes >= max_bytes or atlas.element_count >= max_elements:
                break
            # Consecutive steps look alike, so they compress better together.
            chunk_ids = np.sort(candidate_ids[start : start + _CHUNK_SIZE])
            atlas_indices = self._add_observations(self._history.get_observations(chunk_ids))
            atlas_index_by_id.update(zip(chunk_ids.tolist(), atlas_indices.tolist(), strict=True))

        added_ids = sorted(atlas_index_by_id)
        added_indices = [atlas_index_by_id[step_id] for step_id in added_ids]
        self._ids = np.append(self._ids, np.array(added_ids, np.int64))
        self._observation_indices = np.append(self._observation_indices, np.array(added_indices, np.int64))

    def find_indices(self, ids: np.ndarray) -> np.ndarray:
        """Return the table index of each step ID, or -1 if the table does not have it."""
        order = np.argsort(self._ids)
        positions = np.searchsorted(self._ids, ids, sorter=order).clip(max=len(order) - 1)
        indices = order[positions]
        return np.where(self._ids[indices] == ids, indices, _MISSING)

    def encode(self) -> dict[str, Any]:
        """Return the table as the report's `data.steps`."""
        actions, rewards, failures, next_indices = self._collect_transitions()
        return {
            "recordedCount": len(self._recorded_steps),
            "isDiscrete": isinstance(self._env.spec.actions, spaces.Discrete),
            "observationAtlas": self._observation_atlas.pages,
            "frameAtlas": self._frame_atlas.pages,
            "observationIndex": encode_array(self._observation_indices, "int32"),
            "frameIndex": encode_array(self._frame_indices, "int32"),
            "next": encode_array(next_indices, "int32"),
            "age": encode_array(self._history.get_ages(self._ids), "float64"),
            "action": encode_array(actions),
            "reward": encode_array(rewards),
            "failure": encode_array(failures, "uint8"),
            "pose": encode_array(self._collect_poses()),
        }

    def _add_observations(self, observations: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        items = []
        for observation in observations:
            image = self._env.picture(observation)
            items.append(observation if image is None else image)
        return self._observation_atlas.add(items)

    def _sort_with_successors(self, ids: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Return the IDs of stored steps and of their subsequent steps, highest priority first."""
        if not len(ids):
            return ids
        all_ids, all_ranks = [ids], [ranks]
        for offset in range(_PLAYBACK_STEPS):
            next_ids = self._history.get_column("next", ids)
            is_stored = self._history.is_stored(next_ids)
            ids, ranks = next_ids[is_stored], ranks[is_stored]
            all_ids.append(ids)
            all_ranks.append(ranks * (_SUCCESSOR_RANK_FACTOR + offset / 2))
        ids, ranks = _deduplicate_by_min_rank(np.concatenate(all_ids), np.concatenate(all_ranks))
        return ids[np.argsort(ranks, kind="stable")]

    def _collect_transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each step's action (NaN if it has none), reward, failure flag and successor index."""
        step_count = len(self._ids)
        action_size = int(np.prod(self._env.spec.actions.shape or ()))
        actions = np.full((step_count, action_size), np.nan)
        rewards = np.zeros(step_count)
        failures = np.zeros(step_count)
        next_indices = np.full(step_count, _MISSING)

        for index, recorded in enumerate(self._recorded_steps):
            if recorded.action is not None:
                actions[index] = recorded.action.ravel()
            if index > 0 and not recorded.step.first[0]:
                next_indices[index - 1] = index
                rewards[index - 1] = recorded.step.reward[0]
                failures[index - 1] = recorded.step.failure[0]

        history = self._history
        indices = np.flatnonzero(history.is_stored(self._ids))
        if len(indices):
            indices = indices[history.get_column("next", self._ids[indices]) >= 0]
            ids = self._ids[indices]
            actions[indices] = history.get_column("action", ids).reshape(len(indices), action_size)
            rewards[indices] = history.get_column("reward", ids)
            failures[indices] = history.get_column("failure", ids)
            successors = self.find_indices(history.get_column("next", ids))
            next_indices[indices] = np.where(successors == _MISSING, _OMITTED, successors)
        return actions, rewards, failures, next_indices

    def _collect_poses(self) -> np.ndarray:
        recorded_count = len(self._recorded_steps)
        poses = np.full((len(self._ids), 3), np.nan)
        for index, recorded in enumerate(self._recorded_steps):
            if recorded.step.pose is not None:
                poses[index] = recorded.step.pose[0]
        poses[recorded_count:] = self._history.get_poses(self._ids[recorded_count:])
        return poses


def _deduplicate_by_min_rank(ids: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unique_ids, inverse = np.unique(ids, return_inverse=True)
    min_ranks = np.full(len(unique_ids), np.inf)
    np.minimum.at(min_ranks, inverse, ranks)
    return unique_ids, min_ranks
