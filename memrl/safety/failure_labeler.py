"""Labels each step as critical, if a failure follows it within a fixed distance, or as safe."""

import numpy as np

from memrl.step import Step
from memrl.utils.part import Part


class FailureLabeler(Part):
    """Labels a step once its env fails, its episode ends, or `distance` steps pass without a failure.

    Args:
        env_count: The number of parallel envs.
        distance: The number of critical steps before a failure, including the failing step.
        decay: The factor by which the danger decreases with each step before the failure.
    """

    def __init__(self, env_count: int, distance: int, decay: float) -> None:
        self.pending_ids = np.full((env_count, distance), -1)  # newest first, padded with -1
        self.danger_by_distance = decay ** np.arange(distance, dtype=np.float32)

    def label_steps(self, step: Step, outcome: Step) -> tuple[np.ndarray, np.ndarray]:
        """Add one transition per env, and return the step IDs whose label is now known, with their dangers.

        The danger is `decay ** n` if the action n steps later failed, and 0 for a safe step.
        """
        pending_ids = np.column_stack([step.id, self.pending_ids[:, :-1]])
        pending_ids[step.first, 1:] = -1  # these belong to an episode that resuming discarded
        is_resolved = np.zeros(pending_ids.shape, bool)
        is_resolved[:, -1] = True
        is_resolved[outcome.failure | outcome.last] = True
        is_labeled = is_resolved & (pending_ids >= 0)
        self.pending_ids = np.where(is_resolved, -1, pending_ids)
        dangers = np.where(outcome.failure[:, None], self.danger_by_distance, 0)
        return pending_ids[is_labeled], dangers[is_labeled]
