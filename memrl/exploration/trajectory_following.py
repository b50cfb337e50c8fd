"""Repeats the actions of the best stored episode wherever the observation matches it exactly."""

from dataclasses import dataclass

import numpy as np
import torch

from memrl.agent import Mode
from memrl.buffers.trajectory_buffer import NO_MATCH, Trajectory, TrajectoryBuffer, TrajectoryIndex
from memrl.exploration.epsilon_greedy import ActionRepeatState, EpsilonSettings
from memrl.memory.base import Read
from memrl.settings import setting, structural_setting
from memrl.step import Step
from memrl.utils.hashing import hash_rows
from memrl.utils.part import Part

_START_PHASE_STEPS = 150  # longer than the intro sequences of Atari games
# A jump is a match that does not follow the previous one. A pause jumps at every step, and so does a cycle of
# aliased observations, which only this limit ends.
_MAX_JUMPS = 2 * _START_PHASE_STEPS


@dataclass
class TrajectoryFollowingSettings(EpsilonSettings):
    routes: int = structural_setting(
        0, "Number of best episodes stored for trajectory following; 0 disables it", low=0, high=10_000
    )
    eval_retrace: bool = setting(
        True, "In evaluation, repeat a stored episode's action wherever the observation matches exactly"
    )


class TrajectoryFollower(Part):
    """Overrides an ε-greedy agent's actions by setting its action-repeat state to a stored action.

    Args:
        settings: The agent's settings.
        env_count: The number of parallel training envs.
        action_count: The number of discrete actions.
    """

    def __init__(self, settings: TrajectoryFollowingSettings, env_count: int, action_count: int) -> None:
        self.settings = settings
        self.action_count = action_count
        self.routes = TrajectoryBuffer(settings.routes)  # the attribute name is part of a metric name
        # For each env, the (observation hash, action, reward, step ID) of each step of its current episode.
        self.current_episodes: list[list[tuple[int, int, float, int]]] = [[] for _ in range(env_count)]

    def init_state(self, env_count: int) -> np.ndarray:
        """Return the state [env_count, 3]: trajectory ID, step, and jumps since the last unmatched step."""
        return np.tile((*NO_MATCH, 0), (env_count, 1))

    def force_stored_actions(
        self, step: Step, state: np.ndarray, repeat_state: ActionRepeatState, mode: Mode
    ) -> tuple[ActionRepeatState, np.ndarray]:
        """Force the stored action in each env whose observation matches a stored trajectory.

        Args:
            step: The current steps.
            state: The state from `init_state` or from the previous call.
            repeat_state: The agent's action-repeat state, which is not modified.
            mode: The acting mode.

        Returns:
            The action-repeat state to act with, and the next state. Its trajectory ID is -1 in each env where
            no stored action is forced.
        """
        next_state = self.init_state(len(state))
        if not mode.training and not self.settings.eval_retrace:
            return repeat_state, next_state
        actions, remaining_steps = (array.copy() for array in repeat_state)
        for env_index, state_hash in enumerate(hash_rows(step.observation).tolist()):
            previous_id, previous_step, jump_count = state[env_index].tolist()
            position = self.routes.read(state_hash, TrajectoryIndex(previous_id, previous_step))
            if position == NO_MATCH:
                continue
            if mode.training and not self._is_ambiguous_start_state(env_index, state_hash):
                continue
            if position != (previous_id, previous_step + 1):
                jump_count += 1
            next_state[env_index, 2] = jump_count
            if jump_count > _MAX_JUMPS:
                continue
            stored_action = self.routes.trajectories[position.trajectory_id].actions[position.step]
            if not mode.training and mode.rng.random() < self.settings.eval_epsilon:
                actions[env_index] = mode.rng.integers(self.action_count)
                remaining_steps[env_index] = 1
            elif mode.allowed is None or mode.allowed[env_index, stored_action]:
                actions[env_index] = stored_action
                remaining_steps[env_index] = 1
                next_state[env_index, :2] = position
        return (actions, remaining_steps), next_state

    def _is_ambiguous_start_state(self, env_index: int, state_hash: int) -> bool:
        """Return whether this is an initial pause, the only case in which training follows a trajectory.

        A pause hides the game's clock, so all trajectories share its observation. If the action that ends it
        changed, the trajectories that took the old action could never be matched again.
        """
        is_start_phase = len(self.current_episodes[env_index]) < _START_PHASE_STEPS
        return is_start_phase and not self.routes.occurs_once_in_best_trajectory(state_hash)

    def build_read(self, state: np.ndarray) -> Read:
        """Describe the stored step that each env follows, if any. The value is its return-to-go."""
        entries = torch.tensor(state[:, :1])
        sources = torch.full_like(entries, -1)
        values = torch.zeros(entries.shape)
        for env_index, (trajectory_id, step_index, _) in enumerate(state.tolist()):
            trajectory = self.routes.trajectories.get(trajectory_id)
            if trajectory is not None:
                sources[env_index] = int(trajectory.sources[step_index])
                values[env_index] = float(trajectory.rewards[step_index:].sum())
        weights = (entries >= 0).float()
        return Read(values[:, 0], weights, entries, values, sources=sources, selects_action=True)

    def add_step(self, step: Step, actions: np.ndarray, outcome: Step) -> None:
        """Record a training transition in each env, and store the episodes that end with it."""
        hashes = hash_rows(step.observation)
        transitions = zip(
            hashes.tolist(), actions.tolist(), outcome.reward.tolist(), step.id.tolist(), strict=True
        )
        for env_index, transition in enumerate(transitions):
            if step.first[env_index]:  # resuming may have discarded an episode that could not be reproduced
                self.current_episodes[env_index] = []
            episode = self.current_episodes[env_index]
            episode.append(transition)
            if outcome.last[env_index]:
                trajectory = Trajectory._make(np.array(column) for column in zip(*episode, strict=True))
                if not outcome.terminal[env_index]:
                    trajectory = _truncate_at_cycle(trajectory)
                self.routes.write(trajectory)
                self.current_episodes[env_index] = []


def _truncate_at_cycle(trajectory: Trajectory) -> Trajectory:
    """Remove the final reward-free cycle of a timed-out episode, so that followers do not repeat it."""
    cycle_start = int((trajectory.hashes == trajectory.hashes[-1]).argmax())
    last_reward_step = np.flatnonzero(trajectory.rewards).max(initial=-1)
    length = max(cycle_start, last_reward_step + 1)
    return Trajectory._make(array[:length] for array in trajectory)
