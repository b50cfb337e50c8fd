"""The network below the heads of PPO and DQN: an encoder, followed by working memories."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from memrl.agent import ActCache, AgentSettings
from memrl.errors import InputError
from memrl.memory.base import Read, WorkingMemory
from memrl.memory.working.composite import CompositeMemory
from memrl.memory.working.factory import MemoryChoice, memory_setting, parse_named_memories
from memrl.networks.encoder_factory import (
    EncoderConfig,
    encoder_setting,
    is_builtin_encoder,
    make_encoder,
    precision_setting,
)
from memrl.networks.encoders import Precision
from memrl.networks.heads import init_kaiming
from memrl.settings import component_setting, structural_setting
from memrl.step import EnvSpec, Step
from memrl.utils.part import Part
from memrl.utils.pytree import tree_detach, tree_reset

_POSE_FEATURE_SIZE = 4  # x, y, and the cosine and sine of the heading


@dataclass
class TorsoSettings(AgentSettings):
    """The network architecture of PPO and DQN."""

    memory: MemoryChoice = memory_setting("none")
    memories: dict[str, MemoryChoice] = component_setting(
        "{}", "Additional working memories, each as agent.memories.NAME=TYPE", parse_named_memories
    )
    encoder: str | EncoderConfig = encoder_setting("small", "Encoder: dqn, small, tiny or efficient")
    precision: Precision = precision_setting()
    embedding: int = structural_setting(64, "Size of the encoder's output", low=1, high=16384)
    pose: bool = structural_setting(False, "Add a projection of the position and heading to the embedding")
    skip: bool = structural_setting(
        True, "Pass the embedding to the heads, in addition to the memory's output"
    )
    products: int = structural_setting(
        0,
        "Number of product features (embedding times memory output) that the heads use to compare the two",
        low=0,
        high=16384,
    )
    hidden: int = structural_setting(
        64, "Hidden layer size of each head; 0 for linear heads", low=0, high=16384
    )

    def get_working_memories(self) -> dict[str, MemoryChoice]:
        """Return the working memories by name: `memory`, a subclass's other such fields, and `memories`.

        Those set to "none" are omitted, unless all are.
        """
        fields = {name: value for name, value in vars(self).items() if isinstance(value, MemoryChoice)}
        reserved_names = {*fields, "danger"}  # a shield reports its read as "danger"
        if conflicts := self.memories.keys() & reserved_names:
            raise InputError(
                f"agent.memories.{min(conflicts)} needs another name, because this one is reserved"
            )
        enabled = {name: config for name, config in (fields | self.memories).items() if config.name != "none"}
        return enabled or {"memory": self.memory}


class Torso(nn.Module):
    """Maps steps to the features that the heads consume, one step at a time or along sequences.

    Attributes:
        size: Size of the features.
        uses_pose: Whether the pose embedding or a memory needs `Step.pose`.

    Raises:
        InputError: If `settings.pose` is set and the env has no pose or no bounds.
    """

    _device_anchor: Tensor  # tracks the module's device, since a custom encoder may have no parameters

    def __init__(self, settings: TorsoSettings, env: EnvSpec) -> None:
        super().__init__()
        if settings.pose and not (env.has_pose and env.bounds):
            raise InputError("agent.pose=true needs a pose and its bounds, which this env does not provide")
        self.env = env
        self.register_buffer("_device_anchor", torch.empty(0), persistent=False)
        embedding_size = settings.embedding
        self.encoder, _ = make_encoder(
            settings.encoder, embedding_size, env, shallow=True, precision=settings.precision
        )
        self.pose_embedding = (
            nn.Linear(_POSE_FEATURE_SIZE, embedding_size, bias=False) if settings.pose else None
        )
        if is_builtin_encoder(settings.encoder):  # a custom encoder keeps its initial weights
            for layer in self.encoder.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    init_kaiming(layer)

        memories = {
            name: config.build(embedding_size, env)
            for name, config in settings.get_working_memories().items()
        }
        self._read_memory: Callable[..., tuple[Tensor, dict[str, Read], Any]]
        if list(memories) == ["memory"]:
            self.memory = memories["memory"]
            self._read_memory = _read_single_memory
        else:
            self.memory = CompositeMemory(memories)
            self._read_memory = CompositeMemory.read_members
        self.uses_pose = settings.pose or any(memory.uses_pose for memory in memories.values())

        self.skip = settings.skip or not self.memory.size
        product_size = settings.products if self.memory.size else 0
        self.product_layers = nn.ModuleList()
        if product_size:
            for input_size in (embedding_size, self.memory.size):
                self.product_layers.append(init_kaiming(nn.Linear(input_size, product_size)))
        self.size = (embedding_size if self.skip else 0) + self.memory.size + product_size

    def forward(self, step: Step, state: Any) -> tuple[Tensor, dict[str, Read], Any]:
        """Return the features [env, size], each memory's read by name, and the next memory state."""
        embedding = self._embed_steps(step)
        memory_output, reads, next_state = self._read_memory(self.memory, embedding, state, step)
        return self._concatenate_features(embedding, memory_output), reads, next_state

    def unroll(self, steps: Step, state: Any) -> tuple[Tensor, Any]:
        """Return the features [time, env, size] of `steps` [time, env], and the final memory state."""
        embeddings = self._embed_steps(steps)
        memory_outputs, final_state = self.memory.unroll(embeddings, state, steps)
        return self._concatenate_features(embeddings, memory_outputs), final_state

    def _embed_steps(self, steps: Step) -> Tensor:
        observations = steps.observation.reshape(-1, *self.env.observation.shape)
        x = self.encoder(torch.as_tensor(observations, device=self._device_anchor.device))
        x = x.unflatten(0, steps.id.shape)
        if self.pose_embedding is not None:
            assert steps.pose is not None
            position = 2 * self.env.relative_position(steps.pose) - 1
            heading = steps.pose[..., 2:]
            pose_features = np.concatenate([position, np.cos(heading), np.sin(heading)], axis=-1)
            x = x + self.pose_embedding(torch.from_numpy(pose_features).to(x))
        return x.relu()

    def _concatenate_features(self, embedding: Tensor, memory_output: Tensor) -> Tensor:
        features = [embedding, memory_output] if self.skip else [memory_output]
        if self.product_layers:
            embedding_layer, memory_layer = self.product_layers
            features.append(embedding_layer(embedding) * memory_layer(memory_output))
        return torch.cat(features, dim=-1)


def _read_single_memory(
    memory: WorkingMemory, x: Tensor, state: Any, step: Step
) -> tuple[Tensor, dict[str, Read], Any]:
    read, next_state = memory(x, state, step)
    return read.value, {"memory": read}, next_state


class TorsoPass(NamedTuple):
    """The inputs and outputs of one `Torso.forward`, which `act` passes to `observe`."""

    step: Step
    state: Any
    features: Tensor
    next_state: Any


class MemoryStateTracker(Part):
    """Tracks the memory state along the training stream, so that `observe` also works without `act`.

    Attributes:
        state: The memory state after the last observed step.
        act_cache: Where `act` puts its forward pass in training.
    """

    def __init__(self, torso: Torso, env_count: int) -> None:
        self.state = tree_detach(torso.memory.initial(env_count))
        self.act_cache = ActCache[TorsoPass]()

    def advance_state(
        self, torso: Torso, step: Step, preprocess: Callable[[Step], Step] | None = None
    ) -> TorsoPass:
        """Advance the state past `step`, and return the torso's forward pass at `step`.

        The pass is recomputed only if `act` did not make it, as in a recorded episode.

        Args:
            torso: The torso that `act` uses.
            step: The observed step.
            preprocess: The transformation that `act` applies to `step`, if any.
        """
        torso_pass = self.act_cache.pop(step)
        if torso_pass is None:
            torso_pass = self._recompute_pass(torso, preprocess(step) if preprocess else step)
        self.state = torso_pass.next_state
        return torso_pass

    @torch.no_grad()
    def _recompute_pass(self, torso: Torso, step: Step) -> TorsoPass:
        state = self.state
        if step.first.any():
            state = tree_reset(state, torso.memory.initial(len(step.id)), step.first)
        features, _, next_state = torso(step, state)
        return TorsoPass(step, state, features, next_state)
