"""The setting that selects a working memory: `agent.memory=NAME agent.memory.KEY=VALUE`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from memrl.configuration import registry
from memrl.errors import InputError, is_same_name
from memrl.memory.base import MemorySettings, Read, WorkingMemory
from memrl.settings import (
    ComponentConfig,
    TrustCheck,
    allow_all,
    component_setting,
    parse_settings,
    select_by_prefix,
)
from memrl.step import EnvSpec, Step
from memrl.utils.pytree import tree_leaves, tree_map
from memrl.utils.torch_utils import eval_mode

_CHECK_ENV_COUNT = 3


@dataclass(frozen=True)
class MemoryChoice(ComponentConfig):
    """The value of a `memory_setting`: a working memory class and its settings.

    Attributes:
        name: The registered name, `module:Class` or `file.py:Class`.
        settings: An instance of `memory_class.Settings`.
        memory_class: The `WorkingMemory` subclass.
    """

    memory_class: type[WorkingMemory]
    settings: MemorySettings

    @classmethod
    def from_name(
        cls, name: str, values: Mapping[str, Any], key: str = "memory", check_trust: TrustCheck = allow_all
    ) -> Self:
        """Load a memory class and parse its settings.

        Args:
            name: A registered name, `module:Class` or `file.py:Class`.
            values: The memory's settings, by name.
            key: The dotted key of this setting, for error messages.
            check_trust: Called with `key` and `name` before user code is imported.

        Raises:
            InputError: If `name` is not a working memory, or `values` are invalid.
        """
        if registry.is_user_code(name):
            check_trust(key, name)
        try:
            name = registry.canonicalize_name("memories", "none" if name.lower() == "null" else name)
            memory_class = registry.load_component("memories", name, WorkingMemory)
        except InputError:
            _check_not_episodic(name, key)
            raise
        return cls(name, parse_settings(memory_class.Settings, values, f"{key}.", check_trust), memory_class)

    def build(self, inputs: int, env: EnvSpec) -> WorkingMemory:
        """Construct the memory.

        Args:
            inputs: Size of the embeddings that it receives.
            env: The env's spec.

        Raises:
            InputError: If the memory needs a pose that the env lacks, or violates the `WorkingMemory`
                interface.
        """
        if self.memory_class.uses_pose and not env.has_pose:
            raise InputError(f"the memory {self.name} needs a pose, which this env does not provide")
        memory = self.memory_class.build(self.settings, inputs, env)
        if not isinstance(getattr(memory, "size", None), int):
            raise InputError(f"the memory {self.name} must set self.size to the size of its Read.value")
        if registry.is_user_code(self.name):
            error = _find_interface_error(memory, inputs, env)
            if error:
                raise InputError(f"the memory {self.name}: {error}")
        return memory


def _check_not_episodic(name: str, key: str) -> None:
    for episodic_name in registry.list_entry_points("episodic_memories"):
        if is_same_name(name, episodic_name):
            raise InputError(
                f"{key}={name} is an episodic memory, not a working memory; "
                f"select it with agent.episodic_memory={episodic_name}, on an agent such as nec or mfec"
            )


@torch.no_grad()
def _find_interface_error(memory: WorkingMemory, input_size: int, env: EnvSpec) -> str | None:
    """Run one step and describe the first error. In a learner, it would surface far from its cause."""
    env_count = _CHECK_ENV_COUNT
    pose = np.zeros((env_count, 3), np.float32) if memory.uses_pose else None
    step = Step.start(np.zeros((env_count, *env.observation.shape), env.observation.dtype), pose)
    initial_state = memory.initial(env_count)
    for leaf in tree_leaves(initial_state):
        if not isinstance(leaf, torch.Tensor) or leaf.shape[:1] != (env_count,):
            return "initial(count) must return tensors whose first axis has length count"
    with eval_mode(memory):
        result = memory(torch.zeros(env_count, input_size), initial_state, step)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Read)):
        return "forward must return memrl.Read(value), state"
    read, next_state = result
    expected_shape = [env_count, memory.size]
    if list(read.value.shape) != expected_shape:
        return f"Read.value must have shape [env, self.size] = {expected_shape}, got {list(read.value.shape)}"
    if _get_shapes(next_state) != _get_shapes(initial_state):
        return (
            "forward must return a state with the shapes of the initial state, "
            f"{_get_shapes(initial_state)}, got {_get_shapes(next_state)}"
        )
    return None


def _get_shapes(state: Any) -> Any:
    return tree_map(lambda leaf: leaf.shape if isinstance(leaf, torch.Tensor) else None, state)


def memory_setting(default: str, meaning: str = "Working memory; `memrl list` shows the choices") -> Any:
    """Declare a setting of type `MemoryChoice`. For a field KEY, `KEY.NAME=VALUE` configures the memory.

    Args:
        default: The name of the default memory.
        meaning: Help text.
    """
    return component_setting(default, meaning, MemoryChoice.from_name)


def parse_named_memories(
    value: str, values: Mapping[str, Any], key: str, check_trust: TrustCheck
) -> dict[str, MemoryChoice]:
    """Parse any number of memories from `KEY.NAME=TYPE KEY.NAME.SETTING=VALUE`.

    Args:
        value: The value of `key` itself, which must be empty.
        values: The values under `key`, without that prefix.
        key: The dotted key of this setting.
        check_trust: Called before user code is imported.
    """
    if value.lower() not in ("{}", "none", "null"):
        raise InputError(f"each memory in {key} needs a name, as in {key}.extra={value}")
    # Sorted, so that the network does not depend on the order of the overrides.
    names = sorted({subkey.partition(".")[0] for subkey in values})
    for name in names:
        if name not in values or not name.isidentifier():
            raise InputError(
                f"{key}.{name} needs an identifier as its name and a type, as in {key}.extra=lstm"
            )
    return {
        name: MemoryChoice.from_name(
            str(values[name]), select_by_prefix(name, values), f"{key}.{name}", check_trust
        )
        for name in names
    }
