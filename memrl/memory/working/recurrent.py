"""The baseline working memories: LSTM, GRU and none."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from memrl.memory.base import MemorySettings, Read, WorkingMemory
from memrl.settings import structural_setting
from memrl.step import EnvSpec, Step

LSTMState = tuple[Tensor, Tensor]  # the hidden state h and the cell state c, each [env, size]

# Pre-activations at which a sigmoid gate is exactly 0 or 1.
_CLOSED, _OPEN = -1e4, 1e4
# Two control inputs of `LSTM.unroll`, and their weights on each gate.
_RESET_INPUT, _PADDING_INPUT = 0, 1
_CONTROL_WEIGHTS = [
    [_CLOSED, _CLOSED],  # input gate
    [_CLOSED, _OPEN],  # forget gate
    [0, 0],  # cell candidate
    [_CLOSED, 0],  # output gate
]


class NoMemory(WorkingMemory):
    """No working memory."""

    size = 0

    def __init__(self, settings: MemorySettings, inputs: int, env: EnvSpec) -> None:
        super().__init__()

    def initial(self, count: int) -> None:
        return None

    def forward(self, x: Tensor, state: None, step: Step) -> tuple[Read, None]:
        return Read(x.new_empty(*x.shape[:-1], 0)), None

    def unroll(self, x: Tensor, state: None, steps: Step) -> tuple[Tensor, None]:
        read, _ = self.forward(x, state, steps)
        return read.value, None


@dataclass
class RecurrentSettings(MemorySettings):
    """The settings of `GRU` and `LSTM`."""

    size: int = structural_setting(128, "Size of the hidden state", low=1, high=16384)


class GRU(WorkingMemory):
    """A gated recurrent unit. A working memory."""

    Settings = RecurrentSettings

    def __init__(self, settings: RecurrentSettings, inputs: int, env: EnvSpec) -> None:
        super().__init__()
        self.size = settings.size
        self.cell = nn.GRUCell(inputs, settings.size)
        # An update gate bias of 1 retains most of the state at first, so that gradients reach earlier steps.
        nn.init.ones_(self.cell.bias_hh[self.size : 2 * self.size])

    def initial(self, count: int) -> Tensor:
        return self.cell.weight_hh.new_zeros(count, self.size)

    def forward(self, x: Tensor, state: Tensor, step: Step) -> tuple[Read, Tensor]:
        state = self.cell(x, state)
        return Read(state), state


class LSTM(WorkingMemory):
    """Long short-term memory. A working memory."""

    Settings = RecurrentSettings

    def __init__(self, settings: RecurrentSettings, inputs: int, env: EnvSpec) -> None:
        super().__init__()
        self.size = settings.size
        self.cell = nn.LSTMCell(inputs, settings.size)
        # A forget gate bias of 1 retains most of the state at first, so that gradients reach earlier steps.
        nn.init.ones_(self.cell.bias_hh[self.size : 2 * self.size])

    def initial(self, count: int) -> LSTMState:
        return self.cell.weight_hh.new_zeros(2, count, self.size).unbind()  # type: ignore[return-value]

    def forward(self, x: Tensor, state: LSTMState, step: Step) -> tuple[Read, LSTMState]:
        state = self.cell(x, state)
        return Read(state[0]), state

    def unroll(self, x: Tensor, state: LSTMState, steps: Step) -> tuple[Tensor, LSTMState]:
        """Unroll with one call of torch's fused LSTM, which does not support resets.

        Each reset is inserted as an extra time step, at which a control input closes every gate and so
        zeroes the state. Envs with fewer resets are padded at the end with steps at which a second control
        input preserves the cell state.
        """
        length, env_count, input_size = x.shape
        padded_times = np.arange(length)[:, None] + steps.first.cumsum(0)  # of each real step, [time, env]
        controls = _build_control_inputs(padded_times, steps.first)
        flat_indices = torch.as_tensor(
            padded_times * env_count + np.arange(env_count), device=x.device
        ).flatten()
        padded_x = x.new_zeros(len(controls) * env_count, input_size)
        padded_x = padded_x.index_copy_(0, flat_indices, x.flatten(0, 1)).view(-1, env_count, input_size)
        inputs = torch.cat([padded_x, torch.from_numpy(controls).to(x)], dim=2)

        control_weights = x.new_tensor(_CONTROL_WEIGHTS).repeat_interleave(self.size, 0)
        weight_ih = torch.cat([self.cell.weight_ih, control_weights], dim=1)
        with warnings.catch_warnings():
            # cuDNN warns that it has to copy the weights. That is unavoidable, since `weight_ih` is new.
            warnings.filterwarnings("ignore", "RNN module weights are not part")
            outputs, _, final_cell = torch.lstm(
                inputs,
                hx=[tensor[None] for tensor in state],
                params=[weight_ih, self.cell.weight_hh, self.cell.bias_ih, self.cell.bias_hh],
                has_biases=True,
                num_layers=1,
                dropout=0.0,
                train=True,
                bidirectional=False,
                batch_first=False,
            )
        outputs = outputs.flatten(0, 1).index_select(0, flat_indices).view(length, env_count, self.size)
        return outputs, (outputs[-1], final_cell[0])


def _build_control_inputs(padded_times: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Return the reset and padding inputs, shape [padded time, env, 2]."""
    padded_length = padded_times.max() + 1
    controls = np.zeros((padded_length, is_first.shape[1], 2), np.float32)
    controls[..., _PADDING_INPUT] = np.arange(padded_length)[:, None] > padded_times[-1]
    _, reset_envs = np.nonzero(is_first)
    controls[padded_times[is_first] - 1, reset_envs, _RESET_INPUT] = 1
    return controls
