"""A parallel combination of working memories."""

from typing import Any

import torch
from torch import Tensor, nn

from memrl.memory.base import Read, WorkingMemory
from memrl.step import Step


class CompositeMemory(WorkingMemory):
    """Passes the same embedding to each of `members`, and concatenates their outputs.

    Its state is a dict of the members' states, by name.
    """

    def __init__(self, members: dict[str, WorkingMemory]) -> None:
        super().__init__()
        # Not a ModuleDict, which rejects names such as "keys" and "values".
        self.names = list(members)
        self.members = nn.ModuleList(members.values())
        self.size = sum(member.size for member in members.values())

    def _get_named_members(self) -> list[tuple[str, Any]]:
        return list(zip(self.names, self.members, strict=True))

    def initial(self, count: int) -> dict[str, Any]:
        return {name: member.initial(count) for name, member in self._get_named_members()}

    def read_members(
        self, x: Tensor, state: Any, step: Step
    ) -> tuple[Tensor, dict[str, Read], dict[str, Any]]:
        """Return the concatenated output [env, size], each member's read by name, and the next state."""
        reads, next_state = {}, {}
        for name, member in self._get_named_members():
            reads[name], next_state[name] = member(x, state[name], step)
        return torch.cat([read.value for read in reads.values()], -1), reads, next_state

    def forward(self, x: Tensor, state: Any, step: Step) -> tuple[Read, dict[str, Any]]:
        output, _, next_state = self.read_members(x, state, step)
        return Read(output), next_state

    def unroll(self, x: Tensor, state: Any, steps: Step) -> tuple[Tensor, dict[str, Any]]:
        outputs, final_state = {}, {}
        for name, member in self._get_named_members():
            outputs[name], final_state[name] = member.unroll(x, state[name], steps)
        return torch.cat(list(outputs.values()), -1), final_state
