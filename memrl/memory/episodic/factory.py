"""Selects an episodic memory: `agent.episodic_memory=NAME agent.episodic_memory.KEY=VALUE`."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch

from memrl.configuration import registry
from memrl.errors import InputError
from memrl.memory.base import Entries, EpisodicMemory, MemorySettings, Read
from memrl.settings import ComponentConfig, TrustCheck, allow_all, component_setting, parse_settings
from memrl.utils.torch_utils import eval_mode


@dataclass(frozen=True)
class EpisodicMemoryConfig(ComponentConfig):
    """An `EpisodicMemory` subclass and its settings."""

    memory_class: type[EpisodicMemory]
    settings: MemorySettings

    @classmethod
    def from_name(
        cls,
        name: str,
        values: Mapping[str, Any],
        key: str = "episodic_memory",
        check_trust: TrustCheck = allow_all,
    ) -> Self:
        """Load the class and parse its settings.

        Args:
            name: An installed name such as `dnd`, `file.py:Class` or `module:Class`.
            values: The memory's settings, by key without a prefix.
            key: The full key of this setting, for error messages.
            check_trust: Called before user code is imported.
        """
        if registry.is_user_code(name):
            check_trust(key, name)
        name = registry.canonicalize_name("episodic_memories", name)
        memory_class = registry.load_component("episodic_memories", name, EpisodicMemory)
        settings = parse_settings(memory_class.Settings, values, f"{key}.", check_trust)
        return cls(name, settings, memory_class)

    def build(self, key_size: int, actions: int, device: torch.device, agent_settings: Any) -> EpisodicMemory:
        """Construct the memory on `device`. The arguments are those of `EpisodicMemory.build`.

        Raises:
            InputError: If a custom memory does not implement the interface.
        """
        memory = self.memory_class.build(self.settings, key_size, actions, device, agent_settings)
        if not vars(memory).keys() >= {"key_size", "actions", "_modules"}:
            raise InputError(f"{self.name}: __init__ must call super().__init__(key_size, actions)")
        memory.to(device)
        if registry.is_user_code(self.name):
            self._check_empty_memory(memory, device)
        return memory

    @torch.no_grad()
    def _check_empty_memory(self, memory: EpisodicMemory, device: torch.device) -> None:
        # Without this check, these errors would occur inside the agent, far from their cause.
        entries = memory.get_entries(0)
        if not isinstance(entries, Entries):
            raise InputError(
                f"{self.name}: get_entries must return memrl.Entries, got {type(entries).__name__}"
            )
        batch_size = memory.actions + 1  # differs from `actions`, so that transposed values are detected
        queries = torch.zeros(batch_size, memory.key_size, device=device)
        try:
            inspect.signature(memory.read, annotation_format=Format.STRING).bind(
                queries, evidence=True, touch=False
            )
        except TypeError:
            raise InputError(f"{self.name} needs read(self, queries, *, evidence=True, touch=True)") from None
        with eval_mode(memory):
            read = memory.read(queries, evidence=True, touch=False)
        if not isinstance(read, Read):
            raise InputError(f"{self.name}: read must return a memrl.Read, got {type(read).__name__}")
        if not isinstance(read.value, torch.Tensor):
            raise InputError(f"{self.name}: Read.value must be a tensor, got {type(read.value).__name__}")
        if read.value.shape != (batch_size, memory.actions):
            raise InputError(
                f"{self.name}: Read.value must have shape [batch={batch_size}, action={memory.actions}], "
                f"got {list(read.value.shape)}"
            )


def episodic_memory_setting(default: str = "dnd") -> Any:
    """Declare a setting of type `EpisodicMemoryConfig`."""
    return component_setting(
        default,
        "Episodic memory: dnd, or a memrl.EpisodicMemory subclass as file.py:Class",
        EpisodicMemoryConfig.from_name,
    )
