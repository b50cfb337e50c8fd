"""The Differentiable Neural Computer (Graves et al. 2016), with one function per addressing equation."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from memrl.memory.base import MemorySettings, Read, WorkingMemory, sources_of
from memrl.memory.working.recurrent import LSTM, LSTMState, RecurrentSettings
from memrl.settings import structural_setting
from memrl.step import EnvSpec, Step

# The controller's state, and a dict of:
#   matrix          [env, slot, width]  M
#   usage           [env, slot]         u
#   links           [env, slot, slot]   L
#   precedence      [env, slot]         p
#   write_weights   [env, slot]
#   read_weights    [env, head, slot]
#   reads           [env, head, width]  the read vectors
#   sources         [env, slot]         the step ID whose write contributes most to each slot, or -1
#   source_weights  [env, slot]         the remaining weight of that write
DNCState = tuple[LSTMState, dict[str, Tensor]]

_EPSILON = 1e-6
_READ_MODE_COUNT = 3  # backward, content, forward


@dataclass
class DNCSettings(MemorySettings):
    """The settings of `DNC`."""

    size: int = structural_setting(128, "Hidden size of the LSTM controller", low=1, high=16384)
    slots: int = structural_setting(16, "Number of rows in the memory matrix", low=1, high=1024)
    width: int = structural_setting(16, "Size of a row of the memory matrix", low=1, high=1024)
    heads: int = structural_setting(2, "Number of read heads", low=1, high=64)


def compute_content_weights(matrix: Tensor, keys: Tensor, strengths: Tensor) -> Tensor:
    """Compute C(M, k, β) [env, head, slot], a softmax of cosine similarities, for keys [env, head, width]."""
    # ε is inside the square root, so that the gradient at an all-zero row is finite too.
    inverse_key_norms = (keys.square().sum(2) + _EPSILON).rsqrt()
    inverse_row_norms = (matrix.square().sum(2) + _EPSILON).rsqrt()
    scores = keys.bmm(matrix.mT) * (strengths * inverse_key_norms)[..., None] * inverse_row_norms[:, None]
    return scores.softmax(2)


def compute_usage(usage: Tensor, write_weights: Tensor, read_weights: Tensor, free_gates: Tensor) -> Tensor:
    """Compute the next u. The previous write increases it, and a head decreases it by freeing its read."""
    retention = torch.ones_like(usage)
    for freed_weights in (free_gates[..., None] * read_weights).unbind(1):
        retention = retention * (1 - freed_weights)
    return (usage + write_weights - usage * write_weights) * retention


def compute_allocation_weights(usage: Tensor) -> Tensor:
    """Compute a: for each slot, 1 - u times the product of u over all slots with lower usage."""
    sorted_usage, order = (_EPSILON + (1 - _EPSILON) * usage).sort(dim=1, stable=True)
    exclusive_cumprod = pad(sorted_usage[:, :-1], (1, 0), value=1.0).cumprod(1)
    return torch.zeros_like(usage).scatter(1, order, (1 - sorted_usage) * exclusive_cumprod)


def compute_links(links: Tensor, precedence: Tensor, write_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the next L and p. L[i, j] is the degree to which slot i was written directly after slot j."""
    w_i = write_weights[:, :, None]
    w_j = write_weights[:, None]
    links = torch.addcmul((1 - w_i - w_j) * links, w_i, precedence[:, None])
    off_diagonal = 1 - torch.eye(links.shape[1], dtype=links.dtype, device=links.device)
    links = links * off_diagonal
    precedence = torch.addcmul(write_weights, 1 - write_weights.sum(1, keepdim=True), precedence)
    return links, precedence


def compute_read_weights(
    content_weights: Tensor, links: Tensor, previous_weights: Tensor, modes: Tensor
) -> Tensor:
    """Interpolate between backward, content and forward addressing, by `modes` [env, head, 3]."""
    backward_mode, content_mode, forward_mode = modes.split(1, 2)
    return (
        backward_mode * previous_weights.bmm(links)
        + content_mode * content_weights
        + forward_mode * previous_weights.bmm(links.mT)
    )


class DNC(WorkingMemory):
    """A matrix that an LSTM addresses by content, usage and write order. A working memory.

    `Read.weights` has shape [env, head, slot], with the write head last.
    """

    Settings = DNCSettings

    def __init__(self, settings: DNCSettings, inputs: int, env: EnvSpec) -> None:
        super().__init__()
        self.settings = settings
        read_size = settings.heads * settings.width
        self.size = settings.size + read_size
        self.controller = LSTM(RecurrentSettings(settings.size), inputs + read_size, env)
        self.interface = nn.Linear(settings.size, sum(self._get_interface_sizes()))

    @property
    def head_names(self) -> tuple[str, ...]:
        return (*(f"read head {head + 1}" for head in range(self.settings.heads)), "write head")

    def _get_interface_sizes(self) -> list[int]:
        """Return the sizes of the keys, the write vector, the strengths, the gates and the read modes."""
        heads, width = self.settings.heads, self.settings.width
        return [(heads + 1) * width, width, heads + 1, width + heads + 2, _READ_MODE_COUNT * heads]

    def initial(self, count: int) -> DNCState:
        slots, width, heads = self.settings.slots, self.settings.width, self.settings.heads
        shapes = {
            "usage": (slots,),
            "precedence": (slots,),
            "write_weights": (slots,),
            "source_weights": (slots,),
            "matrix": (slots, width),
            "links": (slots, slots),
            "read_weights": (heads, slots),
            "reads": (heads, width),
        }
        memory_state = {
            name: self.interface.weight.new_zeros(count, *shape) for name, shape in shapes.items()
        }
        memory_state["sources"] = torch.full_like(memory_state["usage"], -1, dtype=torch.int64)
        return self.controller.initial(count), memory_state

    def forward(self, x: Tensor, state: DNCState, step: Step) -> tuple[Read, DNCState]:
        controller_state, previous = state
        heads, width = self.settings.heads, self.settings.width
        controller_input = torch.cat([x, previous["reads"].flatten(1)], 1)
        controller_read, controller_state = self.controller(controller_input, controller_state, step)
        interface = self.interface(controller_read.value)
        keys, write_vector, strengths, gates, mode_logits = interface.split(self._get_interface_sizes(), 1)
        read_keys, write_key = keys.unflatten(1, (-1, width)).split([heads, 1], 1)
        read_strengths, write_strength = (1 + softplus(strengths)).split([heads, 1], 1)
        erase_vector, free_gates, allocation_gate, write_gate = gates.sigmoid().split([width, heads, 1, 1], 1)

        # Write.
        usage = compute_usage(
            previous["usage"], previous["write_weights"], previous["read_weights"], free_gates
        )
        content_weights = compute_content_weights(previous["matrix"], write_key, write_strength)[:, 0]
        write_weights = write_gate * content_weights.lerp(compute_allocation_weights(usage), allocation_gate)
        # M + w (v - M e), which equals the paper's M (1 - w e) + w v.
        delta = torch.addcmul(write_vector[:, None], previous["matrix"], erase_vector[:, None], value=-1)
        matrix = torch.addcmul(previous["matrix"], write_weights[..., None], delta)
        links, precedence = compute_links(previous["links"], previous["precedence"], write_weights)

        # Read.
        content_weights = compute_content_weights(matrix, read_keys, read_strengths)
        modes = mode_logits.unflatten(1, (-1, _READ_MODE_COUNT)).softmax(2)
        read_weights = compute_read_weights(content_weights, links, previous["read_weights"], modes)
        reads = read_weights.bmm(matrix)

        # Attribute each slot to a step, for the inspector.
        new_weights = write_weights.detach()
        decayed_weights = previous["source_weights"] * (1 - new_weights)
        ids = sources_of(step, x.device)[:, None]
        sources = torch.where(new_weights > decayed_weights, ids, previous["sources"])
        head_weights = torch.cat([read_weights.detach(), new_weights[:, None]], 1)

        read = Read(
            torch.cat([controller_read.value, reads.flatten(1)], 1),
            weights=head_weights,
            values=matrix[:, None],
            sources=sources[:, None].expand_as(head_weights),
            usage=usage,
            rows=self.head_names,
        )
        memory_state = {
            "matrix": matrix,
            "usage": usage,
            "links": links,
            "precedence": precedence,
            "reads": reads,
            "write_weights": write_weights,
            "read_weights": read_weights,
            "sources": sources,
            "source_weights": torch.maximum(new_weights, decayed_weights),
        }
        return read, (controller_state, memory_state)
