"""Schedules the refreshes of an episodic memory, in which its keys are recomputed and its values planned."""

from memrl.buffers.replay_buffer import Replay
from memrl.memory.base import EpisodicMemory
from memrl.utils.part import Part


class RefreshSchedule(Part):
    """Decides when a refresh is due, and evicts the entries that a refresh could not re-encode.

    The cost of a refresh is proportional to the memory's size, so the interval grows until the replay buffer
    is full.

    Args:
        memory: The episodic memory. Its `max_entries` is lowered to the capacity of `replay`.
        replay: The buffer that stores the observation of each entry's source.
        env_count: The number of parallel envs.
        min_interval: The minimum number of env steps between refreshes.
        growth: The interval as a fraction of the stored steps, where that exceeds `min_interval`.
    """

    def __init__(
        self, memory: EpisodicMemory, replay: Replay, env_count: int, min_interval: int, growth: float
    ) -> None:
        memory.max_entries = min(memory.max_entries, replay.capacity)
        self.memory = memory
        self.replay = replay
        self.min_interval = min_interval
        self.growth = growth
        self.next_refresh_step = min_interval
        self.min_source_id = 0
        # A step uses up to two IDs per env, and an observation needs all frames of its stack.
        self.expiry_margin = 2 * env_count * (replay.stack + 1)

    def evict_expired_entries(self) -> None:
        """Remove the entries whose observations the next step could overwrite. Call this after every step."""
        expiring_id = self.replay.newest + self.expiry_margin - self.replay.capacity
        if expiring_id >= self.min_source_id:
            # Evict capacity // 8 IDs at once, because each eviction rebuilds the k-NN index.
            self.min_source_id = expiring_id + self.replay.capacity // 8
            self.memory.forget_before(self.min_source_id)

    def is_due(self, steps: int) -> bool:
        return steps >= self.next_refresh_step

    def schedule_next_refresh(self, steps: int) -> None:
        stored_steps = min(steps, self.replay.capacity)
        self.next_refresh_step = steps + max(self.min_interval, int(self.growth * stored_steps))
