"""The base class of objects that checkpoints save attribute by attribute."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from torch import nn


class Part:
    """Base class of objects whose attributes are saved in checkpoints and restored from them.

    Derive an agent's helper classes from it. They then need no `state_dict`.
    """

    def find_members[T](self, cls: type[T]) -> dict[str, T]:
        """Find all instances of `cls` in this object, searching parts, modules and containers recursively.

        Returns:
            Each instance once, keyed by its shortest dotted path.
        """
        members = {}
        queue: deque[tuple[str, Any]] = deque([("", self)])  # breadth first, to find the shortest paths
        visited_ids = {id(self)}
        while queue:
            path, value = queue.popleft()
            if isinstance(value, cls):
                members[path.removeprefix(".")] = value
            for name, child in _get_children(value):
                if id(child) not in visited_ids:
                    visited_ids.add(id(child))
                    queue.append((f"{path}.{name}", child))
        return members


def _get_children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, nn.Module):
        public_attributes = [(name, item) for name, item in vars(value).items() if not name.startswith("_")]
        return [*value.named_children(), *public_attributes]
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, Part):
        return vars(value).items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    return ()
