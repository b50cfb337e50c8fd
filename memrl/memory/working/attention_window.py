"""The memory of MQN, RMQN and FRMQN (Oh et al. 2016): attention over a window of recent embeddings.

As in the paper, h is the context vector, which is the attention query, and o is the attention output.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from memrl.memory.base import MemorySettings, Read, WorkingMemory, sources_of
from memrl.memory.working.recurrent import LSTM, LSTMState, RecurrentSettings
from memrl.settings import setting, structural_setting
from memrl.step import EnvSpec, Step
from memrl.utils.pytree import tree_reset

ContextState = tuple[LSTMState | None, Tensor]  # the LSTM's state, if there is one, and the previous o
# The embeddings [env, length, inputs], oldest first; their step IDs, or -1 for an empty slot; the context.
WindowState = tuple[Tensor, Tensor, ContextState]

_MASKED_SCORE = -1e30  # finite, so that the softmax over an empty window is not NaN


@dataclass
class WindowSettings(MemorySettings):
    """The settings of `AttentionWindow`."""

    context: Literal["linear", "lstm", "feedback"] = structural_setting(
        "feedback", "Query network: linear (MQN), lstm (RMQN), or feedback, an LSTM fed the last read (FRMQN)"
    )
    size: int = structural_setting(64, "Size of the query, the keys and the values", low=2, high=16384)
    length: int = setting(
        50, "Number of previous steps in the window; evaluation may change it", low=1, high=4096
    )


class AttentionWindow(WorkingMemory):
    """Attention over the episode's recent embeddings, as in MQN, RMQN and FRMQN. A working memory."""

    Settings = WindowSettings

    def __init__(self, settings: WindowSettings, inputs: int, env: EnvSpec) -> None:
        super().__init__()
        self.settings = settings
        self.size = settings.size
        self.key = nn.Linear(inputs, self.size, bias=False)
        self.value = nn.Linear(inputs, self.size, bias=False)
        self.from_context = nn.Linear(self.size, self.size)
        lstm_input_size = inputs + self.size if settings.context == "feedback" else inputs
        self.context = (
            nn.Linear(inputs, self.size)
            if settings.context == "linear"
            else LSTM(RecurrentSettings(self.size), lstm_input_size, env)
        )

    def initial(self, count: int) -> WindowState:
        window = self.key.weight.new_zeros(count, self.settings.length, self.key.in_features)
        sources = window.new_full(window.shape[:2], -1, dtype=torch.int64)
        return window, sources, self._make_initial_context(count)

    def _make_initial_context(self, env_count: int) -> ContextState:
        lstm_state = self.context.initial(env_count) if isinstance(self.context, LSTM) else None
        return lstm_state, self.key.weight.new_zeros(env_count, self.size)

    def forward(self, x: Tensor, state: WindowState, step: Step) -> tuple[Read, WindowState]:
        window, sources, context_state = state
        h, lstm_state = self._compute_query(x, context_state, step)
        o, weights = self._compute_attention(h[:, None], window, sources[:, None] != -1)
        read = Read(self._compute_output(h, o[:, 0]), weights[:, 0], values=window, sources=sources)
        next_window = torch.cat([window[:, 1:], x[:, None]], 1)
        next_sources = torch.cat([sources[:, 1:], sources_of(step, x.device)[:, None]], 1)
        return read, (next_window, next_sources, (lstm_state, o[:, 0]))

    def _compute_query(
        self, x: Tensor, context_state: ContextState, step: Step
    ) -> tuple[Tensor, LSTMState | None]:
        """Return h and the LSTM's next state."""
        if self.settings.context == "linear":
            return self.context(x), None
        lstm_state, previous_o = context_state
        lstm_input = torch.cat([x, previous_o], 1) if self.settings.context == "feedback" else x
        read, lstm_state = self.context(lstm_input, lstm_state, step)
        return read.value, lstm_state

    def _compute_attention(self, h: Tensor, embeddings: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return o = Σ softmax(h · key) value and the weights, for h [env, query, size].

        o is 0 for an empty window. The key and value maps are linear, so they are applied to the query and
        to the weighted sum, instead of to every embedding.
        """
        scores = (h @ self.key.weight).bmm(embeddings.mT)
        weights = torch.where(mask, scores, _MASKED_SCORE).softmax(2) * mask
        return self.value(weights.bmm(embeddings)), weights

    def _compute_output(self, h: Tensor, o: Tensor) -> Tensor:
        # As in the paper, the ReLU applies to half of the units.
        relu_half, linear_half = (self.from_context(h) + o).chunk(2, -1)
        return torch.cat([relu_half.relu(), linear_half], -1)

    def unroll(self, x: Tensor, state: WindowState, steps: Step) -> tuple[Tensor, WindowState]:
        """Unroll by masked attention over the stored window and the new embeddings together."""
        window, sources, context_state = state
        length = len(x)
        window_length = self.settings.length
        embedding_sequence = torch.cat([window, x.transpose(0, 1)], 1)
        ids = torch.cat([sources, sources_of(steps, x.device).T], 1)
        mask = torch.as_tensor(_build_window_mask(steps.first, window_length), device=x.device) & (ids != -1)
        final_window = embedding_sequence[:, length:] * mask[-1, :, length:, None]
        final_sources = torch.where(mask[-1], ids, -1)[:, length:]
        if (sources == -1).all():  # skip an empty window, as when every sequence starts an episode
            embedding_sequence = embedding_sequence[:, window_length:]
            mask = mask[..., window_length:]

        if self.settings.context == "feedback":
            h, o, lstm_state = self._unroll_with_feedback(x, context_state, steps, embedding_sequence, mask)
        else:
            lstm_state, _ = context_state
            if isinstance(self.context, LSTM) and lstm_state is not None:
                h, lstm_state = self.context.unroll(x, lstm_state, steps)
            else:
                h = self.context(x)
            o, _ = self._compute_attention(h.transpose(0, 1), embedding_sequence, mask[:-1].transpose(0, 1))
            o = o.transpose(0, 1)
        return self._compute_output(h, o), (final_window, final_sources, (lstm_state, o[-1]))

    def _unroll_with_feedback(
        self, x: Tensor, context_state: ContextState, steps: Step, embedding_sequence: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor, LSTMState | None]:
        """Return h, o and the final LSTM state. Each h depends on the previous o, so this is sequential."""
        initial_context = self._make_initial_context(x.shape[1])
        queries, outputs = [], []
        for time, embedding in enumerate(x):
            step = steps[time]
            if step.first.any():
                context_state = tree_reset(context_state, initial_context, step.first)
            h, lstm_state = self._compute_query(embedding, context_state, step)
            o = self._compute_attention(h[:, None], embedding_sequence, mask[time, :, None])[0][:, 0]
            context_state = (lstm_state, o)
            queries.append(h)
            outputs.append(o)
        return torch.stack(queries), torch.stack(outputs), lstm_state


def _build_window_mask(is_first: np.ndarray, window_length: int) -> np.ndarray:
    """Return which positions are in the window at each step and after the last: [time + 1, env, position].

    The positions are the `window_length` slots of the stored window, followed by the new steps.
    """
    position_count = window_length + len(is_first)
    positions = np.arange(position_count)
    current_positions = np.arange(window_length, position_count + 1)[:, None, None]
    is_first = np.pad(is_first, [(0, 1), (0, 0)])[..., None]
    episode_starts = np.maximum.accumulate(np.where(is_first, current_positions, 0))
    window_starts = np.maximum(current_positions - window_length, episode_starts)
    return (positions >= window_starts) & (positions < current_positions)
