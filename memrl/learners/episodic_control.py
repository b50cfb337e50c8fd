"""Episodic control: act on the values in an episodic memory, and write each step's return back to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memrl.agent import Agent, Context, Decision, Mode
from memrl.buffers.replay_buffer import Replay
from memrl.errors import InputError
from memrl.exploration.epsilon_greedy import EpsilonSettings, init_action_repeat_state, select_epsilon_greedy
from memrl.memory.base import Read
from memrl.memory.episodic.dnd import RevisitRule
from memrl.memory.episodic.factory import EpisodicMemoryConfig, episodic_memory_setting
from memrl.memory.episodic.kernels import KernelName
from memrl.memory.episodic.key_encoder import KeyEncoder
from memrl.memory.episodic.knn_index import IndexName
from memrl.networks.encoder_factory import EncoderConfig, encoder_setting
from memrl.settings import setting, structural_setting
from memrl.step import Step
from memrl.utils.hashing import hash_rows
from memrl.utils.returns import compute_n_step_returns


@dataclass
class EpisodicSettings(EpsilonSettings):
    """Settings of the episodic-control agents. Those marked "DND" do not apply to other episodic memories."""

    encoder: str | EncoderConfig = encoder_setting(
        "fixed",
        "Key encoder: fixed (a random projection), or an untrained network: dqn, small, tiny or efficient",
        allow_fixed=True,
    )
    key_size: int = structural_setting(128, "Dimension of an observation's embedding", low=1, high=65_536)
    episodic_memory: EpisodicMemoryConfig = episodic_memory_setting()
    neighbours: int = setting(50, "DND: nearest entries p that a read averages per action", low=1, high=2048)
    kernel: KernelName = setting("inverse", "DND: neighbour weighting: inverse, gaussian, relative or mean")
    delta: float = setting(1e-3, "DND: kernel parameter δ", low=1e-12)
    exact_match: bool = setting(False, "Read only the matching entry if the observation is already stored")
    capacity: int = structural_setting(500_000, "DND: maximum number of entries per action", low=1)
    index: IndexName = setting(
        "auto",
        "DND: k-NN index: exact, ivf, torch, faiss_gpu, or auto for exact and then ivf",
        resumable=True,
    )
    ivf_from: int = setting(4096, "DND: entries per action at which index=auto switches to ivf", low=1)
    revisit: RevisitRule = structural_setting(
        "blend", "DND: update of a stored state: blend by alpha, take the max, or append up to p copies"
    )
    alpha: float = structural_setting(0.1, "DND: step size α of revisit=blend", low=0, high=1)
    discount: float = structural_setting(0.99, "Discount factor γ", low=0, high=1)
    horizon: int | None = structural_setting(
        100, "N of the N-step return; null for Monte Carlo returns", low=1
    )
    write_every: int = structural_setting(100, "Episode steps between writes of the completed returns", low=1)
    cut_at_failure: bool = structural_setting(True, "End the return at a failure, such as a lost life")
    replay: int = structural_setting(
        100_000, "Replay buffer capacity in observations; a return spans at most half of it", low=1
    )


class EpisodicAgent(Agent):
    """Base class of NEC and MFEC: ε-greedy on an episodic memory of N-step returns.

    A subclass supplies the key encoder and, if the keys are learned, overrides `learn`.

    Args:
        settings: The agent's settings.
        context: The run's context.
        key_encoder: Computes the keys. Its replay buffer becomes `self.replay`.

    Attributes:
        memory: The `EpisodicMemory` that `settings.episodic_memory` selects.
    """

    settings: EpisodicSettings
    replay: Replay

    def __init__(self, settings: EpisodicSettings, context: Context, key_encoder: KeyEncoder) -> None:
        super().__init__(settings, context)
        self.key_encoder = key_encoder
        self.replay = key_encoder.replay
        min_capacity = 8 * context.env_count * (self.replay.stack + 2)
        if self.replay.capacity < min_capacity:
            raise InputError(
                f"agent.replay must be >= {min_capacity} with env.count={context.env_count}, "
                f"got {self.replay.capacity}"
            )
        self.memory = settings.episodic_memory.build(
            key_encoder.size, context.env.action_count, context.device, settings
        )
        # For each env, the steps whose returns are not written yet, and max_a Q at each of them.
        self.pending_ids: list[list[int]] = [[] for _ in range(context.env_count)]
        self.pending_values: list[list[float]] = [[] for _ in range(context.env_count)]

    def initial(self, count: int) -> Any:
        return {"action_repeat": init_action_repeat_state(count), "trace": self.key_encoder.init_state(count)}

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        keys, trace_read, trace_state = self.key_encoder(step, carry["trace"])
        read = self._read_memory(keys, step.observation, mode.evidence)
        q_values = read.value.cpu().numpy()
        # An action without entries is tried first in training, and avoided in evaluation.
        selection_values = np.where(self.memory.sizes, q_values, np.inf if mode.training else -np.inf)
        actions, repeat_state = select_epsilon_greedy(
            selection_values, carry["action_repeat"], self.settings, self.steps, mode
        )
        reads = {"memory": read}
        if trace_read:
            reads["trace"] = trace_read
        return Decision(actions, {"action_repeat": repeat_state, "trace": trace_state}, q_values, reads)

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        """Store the transitions, and write every return that is now complete to the memory."""
        self.replay.write(step, decision.action, outcome)
        q_values = decision.values
        if q_values is None:  # a recorded decision has only its action
            q_values = self._compute_q_values(step.id)
        horizon = self.settings.horizon
        write_every = self.settings.write_every
        ends_return = self._ends_return(outcome.terminal, outcome.failure)
        expiring_id = self.replay.newest - self.replay.capacity // 2
        for env_index, max_q in enumerate(self._compute_max_q(q_values).tolist()):
            ids = self.pending_ids[env_index]
            if ids and step.first[env_index]:  # resuming discarded an episode that could not be reproduced
                self._write_returns(env_index, len(ids))
            ids.append(int(step.id[env_index]))
            self.pending_values[env_index].append(max_q)
            if ends_return[env_index] or outcome.last[env_index] or ids[0] < expiring_id:
                self._write_returns(env_index, len(ids))
            elif horizon and len(ids) >= horizon + write_every:
                self._write_returns(env_index, write_every)

    def on_returns_written(self, ids: np.ndarray, returns: np.ndarray) -> None:
        """Called with the step IDs and returns of each write, for a subclass that trains on them."""

    def _read_memory(self, keys: Tensor, observations: np.ndarray, evidence: bool) -> Read:
        if self.settings.exact_match:
            read = self.memory.read_with_exact_matches(keys, hash_rows(observations), evidence=evidence)
        else:
            read = self.memory.read(keys, evidence=evidence)
        if evidence and read.store is None:  # the inspector needs these, and a custom memory may omit them
            return replace(read, store=self.memory, query=keys.detach() if read.query is None else read.query)
        return read

    @torch.no_grad()
    def _compute_q_values(self, ids: np.ndarray) -> np.ndarray:
        """Return the Q-values [batch, action] of steps in the replay buffer."""
        keys = self.key_encoder.encode_steps(ids)
        return self._read_memory(keys, self.replay.observations(ids), evidence=False).value.cpu().numpy()

    def _compute_max_q(self, q_values: np.ndarray) -> np.ndarray:
        """Return max_a Q over the actions that have entries, or 0 if none has."""
        nonempty_actions = np.flatnonzero(self.memory.sizes)
        if not len(nonempty_actions):
            return np.zeros(len(q_values))
        return q_values[:, nonempty_actions].max(1)

    def _ends_return(self, terminal: np.ndarray, failure: np.ndarray) -> np.ndarray:
        return terminal | failure if self.settings.cut_at_failure else terminal

    @torch.no_grad()
    def _write_returns(self, env_index: int, step_count: int) -> None:
        """Write the returns of the env's `step_count` oldest pending steps to the memory."""
        settings, replay = self.settings, self.replay
        ids = np.array(self.pending_ids[env_index])
        next_values = np.array([*self.pending_values[env_index][1:], 0.0])
        rewards = replay.get("reward", ids)
        successors = replay.get("next", ids)
        successors[self._ends_return(replay.get("terminal", ids), replay.get("failure", ids))] = -1
        if settings.horizon and step_count == len(ids) and successors[-1] >= 0:
            # The trajectory is truncated, as by a time limit, so bootstrap from its last observation.
            next_values[-1] = self._compute_max_q(self._compute_q_values(successors[-1:]))[0]
        returns = compute_n_step_returns(
            rewards, next_values, settings.horizon or len(ids), settings.discount
        )

        ids = ids[:step_count]
        returns = returns[:step_count]
        keys = self.key_encoder.encode_steps(ids)
        # With a trace in the key, equal observations are not equal states.
        hashes = hash_rows(keys.cpu().numpy() if self.key_encoder.trace else replay.observations(ids))
        self.memory.write(
            keys,
            keys.new_tensor(returns),
            replay.get("action", ids),
            hashes=hashes,
            sources=ids,
            rewards=rewards[:step_count],
            successors=successors[:step_count],
        )
        self.on_returns_written(ids, returns)
        del self.pending_ids[env_index][:step_count]
        del self.pending_values[env_index][:step_count]
