"""Convert live objects to a JSON tree with named tensors, and back.

Restoring never creates an object. It fills in those that the agent's constructor made, so a checkpoint cannot
execute code. In the tree, a scalar is stored as it is, and any other value as `{tag: content}`:

- `array`, `tensor`: the name of a tensor.
- `list`, `tuple`, `deque`, `dict`: the items.
- `object`: the state of a random generator, or the result of `state_dict()`.
- `part`: the members of a `Part` or module, by name.
- `unchanged`: a value that the constructor rebuilds, or an object that is stored elsewhere in the tree.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from memrl.agent import Context
from memrl.checkpoint.migrations import OPTIONAL_KEY, STATE_DICT_KEY
from memrl.errors import InputError
from memrl.memory.base import EpisodicMemory, Store
from memrl.settings import BaseSettings, ComponentConfig
from memrl.step import EnvSpec, ObservationSpec
from memrl.utils.part import Part

type Node = Any

# The run's settings rebuild these.
_CONSTANT_TYPES = (
    BaseSettings,
    ComponentConfig,
    Context,
    EnvSpec,
    ObservationSpec,
    spaces.Space,
    torch.device,
    torch.dtype,
)
_SEQUENCE_TYPES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": deque}
_MODULE_INTERNALS = set(vars(nn.Module()))


def serialize_state(root: Any) -> tuple[Node, dict[str, Tensor]]:
    """Return the tree and the tensors that hold the state of `root`.

    The tensors of a `Store` are views, so write them to disk before the store changes.

    Raises:
        InputError: A member has a type that cannot be saved.
    """
    encoder = _Encoder()
    return encoder.encode(root, path=""), encoder.tensors


def restore_state(
    root: Any, tree: Node, tensors: dict[str, Tensor], device: torch.device, zero_copy: bool = False
) -> Any:
    """Return the value that `tree` describes. Objects and parameters are those of `root`, filled in.

    Args:
        root: The newly constructed counterpart of the saved value. None suffices for plain data.
        tree: The tree from `serialize_state`.
        tensors: The tensors that `tree` names.
        device: The device for saved GPU tensors that have no counterpart in `root`.
        zero_copy: `tensors` never change, so a store may reference them without a copy.
    """
    return _Decoder(tensors, device, zero_copy).decode(root, tree)


def check_members(value: Any, node: Node, path: str) -> None:
    """Raise `InputError` unless every object in `value` has exactly the members that `node` has saved."""
    tag, content = _split_node(node)
    if tag == "part":
        if not _is_part(value):
            raise InputError(f"{path} is saved as an object, but is constructed as {type(value).__name__}")
        members = _get_members(value)
        expected_names = members.keys() | ({STATE_DICT_KEY} if hasattr(value, "state_dict") else set())
        saved_names = content.keys() - {OPTIONAL_KEY}
        optional_names = set(content.get(OPTIONAL_KEY, ()))
        differences = {"missing": expected_names - saved_names, "unexpected": saved_names - expected_names}
        problems = [
            f"{label} member {path}.{name}"
            for label, names in differences.items()
            for name in sorted(names - optional_names)
        ]
        if problems:
            raise InputError(", ".join(problems))
        for name in members.keys() & saved_names:
            check_members(members[name], content[name], f"{path}.{name}")
    elif tag == "dict" and isinstance(value, dict):
        for key, child in content:
            if not isinstance(key, dict) and key in value:
                check_members(value[key], child, f"{path}.{key}")
    elif tag in _SEQUENCE_TYPES and isinstance(value, _SEQUENCE_TYPES[tag]):
        for index, (item, child) in enumerate(zip(value, content, strict=False)):
            check_members(item, child, f"{path}.{index}")


def mark_optional_members(tree: Node, initial_tree: Node) -> None:
    """Record in `tree` the members that were added or deleted after construction.

    `check_members` then accepts that a newly constructed object differs in those.

    Args:
        tree: The state to save. It is modified in place.
        initial_tree: The state of the same objects directly after their construction.

    Raises:
        InputError: `tree` has an object that `initial_tree` lacks, which restoring could not create.
    """
    for path, tag, content, initial_content in _zip_nodes(tree, initial_tree):
        if tag in ("object", "part", "unchanged") and initial_content is None:
            raise InputError(f"cannot save {path[1:]}: an agent must make its objects in its constructor")
        if tag == "part" and content.keys() != initial_content.keys():
            content[OPTIONAL_KEY] = sorted(content.keys() ^ initial_content.keys())


def drop_unchanged_members(tree: Node, initial_tree: Node) -> None:
    """Remove from `tree`, in place, the scalar members that have the same value in `initial_tree`.

    Restoring then leaves them as constructed, so they follow a setting that `memrl eval` changes.
    """
    for _, tag, content, initial_content in _zip_nodes(tree, initial_tree):
        if tag == "part" and initial_content is not None:
            for name, member in list(content.items()):
                if not isinstance(member, dict) and (name, member) in initial_content.items():
                    del content[name]


def get_children(node: Node) -> dict[str, Node]:
    """Return the child nodes of a part, dict or sequence by name. Other nodes have none."""
    tag, content = _split_node(node)
    if tag == "part":
        return {name: child for name, child in content.items() if name != OPTIONAL_KEY}
    if tag == "dict":
        return {str(key): child for key, child in content}
    if tag in _SEQUENCE_TYPES:
        return {str(index): child for index, child in enumerate(content)}
    return {}


def _split_node(node: Node) -> tuple[str, Any]:
    return next(iter(node.items())) if isinstance(node, dict) else ("scalar", node)


def _zip_nodes(node: Node, other: Node, path: str = "") -> Iterator[tuple[str, str, Any, Any]]:
    """Yield each node's path, tag and content, with the content of the same node in `other`, or None."""
    tag, content = _split_node(node)
    other_tag, other_content = _split_node(other)
    yield path, tag, content, other_content if other_tag == tag else None
    other_children = get_children(other) if other_tag == tag else {}
    for name, child in get_children(node).items():
        yield from _zip_nodes(child, other_children.get(name), f"{path}.{name}")


def _is_part(value: Any) -> bool:
    return isinstance(value, Part) or hasattr(value, "state_dict")


def _get_members(value: Any) -> dict[str, Any]:
    """Return the attributes that an object holds outside its `state_dict`, by dotted name."""
    if not isinstance(value, nn.Module):
        return {} if hasattr(value, "state_dict") else vars(value)
    return {
        f"{prefix}.{name}".lstrip("."): member
        for prefix, module in value.named_modules()
        if not _has_complete_state_dict(module)
        for name, member in vars(module).items()
        if name not in _MODULE_INTERNALS and not callable(member)
    }


def _has_complete_state_dict(module: nn.Module) -> bool:
    if isinstance(module, EpisodicMemory):  # its tables grow, so they are usually plain attributes
        return type(module).get_extra_state is not nn.Module.get_extra_state
    return isinstance(module, Store) or type(module).__module__.startswith("torch.")


@dataclass
class _Encoder:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    visited: dict[int, Any] = field(default_factory=dict)  # holds each object, so that its id stays unique

    def encode(self, value: Any, path: str, copy: bool = True) -> Node:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            tensor = torch.from_numpy(np.require(value, requirements=["C", "W"]))
            return {"array": self._add_tensor(tensor, path, copy)}
        if isinstance(value, Tensor):
            # A fused optimizer miscalculates unless its state has the memory format of the weights.
            channels_last = value.is_contiguous(memory_format=torch.channels_last)
            options = {"channels_last": channels_last and not value.is_contiguous(), "host": value.is_cpu}
            return {"tensor": [self._add_tensor(value, path, copy), options]}
        for tag, sequence_type in _SEQUENCE_TYPES.items():
            if isinstance(value, sequence_type):
                return {tag: [self.encode(item, f"{path}.{index}", copy) for index, item in enumerate(value)]}
        if isinstance(value, dict):
            return {
                "dict": [
                    [self.encode(key, path), self.encode(item, f"{path}.{key}", copy)]
                    for key, item in value.items()
                ]
            }
        return self._encode_object(value, path)

    def _encode_object(self, value: Any, path: str) -> Node:
        if isinstance(value, _CONSTANT_TYPES) or id(value) in self.visited:
            return {"unchanged": True}
        self.visited[id(value)] = value
        if isinstance(value, np.random.Generator):
            return {"object": self.encode(value.bit_generator.state, path)}
        if isinstance(value, torch.Generator):
            return {"object": self.encode(value.get_state(), path)}
        if not _is_part(value):
            raise InputError(
                f"cannot save {path[1:]}, a {type(value).__name__}: store it as arrays and plain values, "
                "derive it from memrl.Part, or give it state_dict and load_state_dict"
            )
        members = {
            name: self.encode(member, f"{path}.{name}") for name, member in _get_members(value).items()
        }
        if hasattr(value, "state_dict"):
            state = self.encode(value.state_dict(), path, copy=not isinstance(value, Store))
            members[STATE_DICT_KEY] = {"object": state}
        return {"part": members}

    def _add_tensor(self, tensor: Tensor, path: str, copy: bool) -> str:
        name = f"{len(self.tensors)}{path}"
        self.tensors[name] = (tensor.clone() if copy else tensor).detach().contiguous()
        return name


@dataclass
class _Decoder:
    tensors: dict[str, Tensor]
    device: torch.device
    zero_copy: bool

    def decode(self, current: Any, node: Node, copy: bool = True) -> Any:
        tag, content = _split_node(node)
        match tag:
            case "scalar":
                return content
            case "array":
                return np.array(self.tensors[content].numpy(), copy=copy)
            case "tensor":
                name, options = content
                saved = self.tensors[name]
                return self._restore_tensor(current, saved, **options) if copy else saved
            case "list" | "tuple" | "deque":
                return self._decode_sequence(current, _SEQUENCE_TYPES[tag], content, copy)
            case "dict":
                return self._decode_dict(current, content, copy)
            case "part":
                self._restore_members(current, get_children(node))
            case "object" if isinstance(current, torch.Generator):
                current.set_state(self.decode(None, content))
            case "object":
                current.bit_generator.state = self.decode(None, content)
        return current

    def _decode_sequence(self, current: Any, sequence_type: Any, nodes: list[Node], copy: bool) -> Any:
        current_items = dict(enumerate(current)) if isinstance(current, sequence_type) else {}
        items = [self.decode(current_items.get(index), node, copy) for index, node in enumerate(nodes)]
        if isinstance(current, deque):
            return deque(items, current.maxlen)
        return getattr(current, "_make", sequence_type)(items)  # preserves a named tuple's type

    def _decode_dict(self, current: Any, pairs: list[list[Node]], copy: bool) -> dict[Any, Any]:
        current_items = current if isinstance(current, dict) else {}
        restored = current_items.copy()  # preserves a defaultdict's type
        restored.clear()
        for key_node, node in pairs:
            key = self.decode(None, key_node)
            restored[key] = self.decode(current_items.get(key), node, copy)
        return restored

    def _restore_members(self, part: Any, nodes: dict[str, Node]) -> None:
        for name, node in nodes.items():
            if name == STATE_DICT_KEY:
                is_store = isinstance(part, Store)
                load = part.borrow_state_dict if is_store and self.zero_copy else part.load_state_dict
                load(self.decode(None, node["object"], copy=not is_store))
            else:
                prefix, _, attribute = name.rpartition(".")
                members = vars(part.get_submodule(prefix) if prefix else part)
                members[attribute] = self.decode(members.get(attribute), node)

    def _restore_tensor(self, current: Any, saved: Tensor, channels_last: bool, host: bool) -> Tensor:
        if isinstance(current, Tensor):
            # An optimizer or a module references this tensor.
            if isinstance(current, nn.Parameter) or current.requires_grad:
                current.detach().copy_(saved)
                return current
            device = current.device
        else:
            device = saved.device if host else self.device
        memory_format = torch.channels_last if channels_last else torch.contiguous_format
        return saved.to(device, copy=True, memory_format=memory_format)
