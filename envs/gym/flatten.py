"""Encodes values of any standard Gymnasium space as fixed-size vectors."""

import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from memrl.errors import InputError

WORD_BUCKET_COUNT = 128
_MAX_ONE_HOT_TEXT_SIZE = 1024  # a larger Text space is encoded as a bag of words


@dataclass(frozen=True)
class Flattener:
    """The vector encoding of one space.

    Attributes:
        size: Length of the vector.
        is_binary: Whether every element is 0 or 1.
        write: `write(value, out)` encodes `value` into `out`, a zero-initialized array of shape [size].
    """

    size: int
    is_binary: bool
    write: Callable[[Any, np.ndarray], None]


EMPTY_FLATTENER = Flattener(0, True, lambda value, out: None)


def build_flattener(space: spaces.Space, max_items: int) -> Flattener:
    """Return the encoding of `space`, with up to `max_items` items per Sequence and nodes per Graph.

    Raises:
        InputError: `space` contains a custom space.
    """
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _build_array_flattener(space)
    if isinstance(space, spaces.Discrete):
        return _build_discrete_flattener(int(space.n), int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return build_multi_discrete_flattener(space.nvec, space.start)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        flatteners = {key: build_flattener(subspace, max_items) for key, subspace in iterate_subspaces(space)}
        return concatenate_flatteners(flatteners)
    if isinstance(space, spaces.OneOf):
        return _build_one_of_flattener([build_flattener(subspace, max_items) for subspace in space.spaces])
    if isinstance(space, spaces.Sequence):
        flattener = _build_sequence_flattener(build_flattener(space.feature_space, max_items), max_items)
        if space.stack:
            return _add_preprocessing(
                flattener, lambda value: list(iterate(space.stacked_feature_space, value))
            )
        return flattener
    if isinstance(space, spaces.Graph):
        return _build_graph_flattener(space, max_items)
    if (
        isinstance(space, spaces.Text)
        and space.max_length * len(space.character_set) <= _MAX_ONE_HOT_TEXT_SIZE
    ):
        return _build_character_flattener(space)
    if space.dtype is not None and space.dtype.kind == "U":  # also matches MiniGrid's MissionSpace
        return Flattener(WORD_BUCKET_COUNT, True, lambda text, out: out.put(_hash_words(text), 1))
    raise InputError(f"observation_space contains a {type(space).__name__}, which is not a standard space")


def iterate_subspaces(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[Any, spaces.Space]]:
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)


def is_byte_box(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and bool((space.high == 255).any())


def concatenate_flatteners(flatteners: Mapping[Any, Flattener]) -> Flattener:
    """Encode `value[key]` with `flatteners[key]` for each key, and concatenate the results."""
    slices = _compute_slices(flatteners.values())

    def write(value: Any, out: np.ndarray) -> None:
        for (key, flattener), out_slice in zip(flatteners.items(), slices, strict=True):
            flattener.write(value[key], out[out_slice])

    size = sum(flattener.size for flattener in flatteners.values())
    return Flattener(size, all(flattener.is_binary for flattener in flatteners.values()), write)


def build_multi_discrete_flattener(nvec: np.ndarray, start: np.ndarray | int = 0) -> Flattener:
    """One-hot encode each element of an array, where element i has `nvec[i]` categories."""
    sizes = nvec.ravel().astype(np.int64)
    offsets = np.cumsum(sizes) - sizes

    def write(value: Any, out: np.ndarray) -> None:
        indices = (np.reshape(value, nvec.shape).astype(np.int64) - start).ravel()
        if ((indices < 0) | (indices >= sizes)).any():
            raise ValueError("a category is out of range")
        out[offsets + indices] = 1

    return Flattener(int(sizes.sum()), True, write)


def _build_discrete_flattener(category_count: int, start: int) -> Flattener:
    """One-hot encode a scalar, without the array overhead of `build_multi_discrete_flattener`."""

    def write(value: Any, out: np.ndarray) -> None:
        if not start <= value < start + category_count:
            raise ValueError(f"expected a value from {start} to {start + category_count - 1}, got {value}")
        out[int(value) - start] = 1

    return Flattener(category_count, True, write)


def _build_array_flattener(space: spaces.Box | spaces.MultiBinary) -> Flattener:
    size = spaces.flatdim(space)

    def write(value: Any, out: np.ndarray) -> None:
        out[:] = np.asarray(value).reshape(size)

    if isinstance(space, spaces.MultiBinary):
        return Flattener(size, True, write)
    if is_byte_box(space):  # such as Atari RAM
        return _add_preprocessing(Flattener(size, False, write), lambda value: np.divide(value, 255))
    is_integer = not np.issubdtype(space.dtype, np.floating)
    is_binary = bool(is_integer and (space.low >= 0).all() and (space.high <= 1).all())
    return Flattener(size, is_binary, write)


def _build_one_of_flattener(alternatives: list[Flattener]) -> Flattener:
    """Give each alternative a separate slice, with a flag that is set for the active one."""
    flagged_alternatives = [_add_presence_flag(flattener) for flattener in alternatives]
    slices = _compute_slices(flagged_alternatives)

    def write(value: Any, out: np.ndarray) -> None:
        index, content = value
        flagged_alternatives[index].write(content, out[slices[index]])

    return Flattener(slices[-1].stop, all(flattener.is_binary for flattener in alternatives), write)


def _build_sequence_flattener(item_flattener: Flattener, max_items: int) -> Flattener:
    """Encode the first `max_items` items, each with a presence flag."""
    flagged_item = _add_presence_flag(item_flattener)

    def write(items: Any, out: np.ndarray) -> None:
        if len(items) > max_items:
            message = f"observations are truncated to env.max_items={max_items} items; increase it"
            warnings.warn(message, stacklevel=1)
        for item, item_out in zip(items, out.reshape(max_items, flagged_item.size), strict=False):
            flagged_item.write(item, item_out)

    return Flattener(max_items * flagged_item.size, item_flattener.is_binary, write)


def _build_graph_flattener(space: spaces.Graph, max_nodes: int) -> Flattener:
    """Encode the first `max_nodes` nodes, then an adjacency matrix of edge features."""
    nodes = _build_sequence_flattener(build_flattener(space.node_space, max_nodes), max_nodes)
    features = EMPTY_FLATTENER if space.edge_space is None else build_flattener(space.edge_space, max_nodes)
    edge = _add_presence_flag(features)

    def write(graph: Any, out: np.ndarray) -> None:
        nodes.write(graph.nodes, out[: nodes.size])
        if graph.edge_links is None:
            return
        adjacency = out[nodes.size :].reshape(max_nodes, max_nodes, edge.size)
        for index, (source, target) in enumerate(graph.edge_links):
            if max(source, target) < max_nodes:
                edge.write(None if graph.edges is None else graph.edges[index], adjacency[source, target])

    return Flattener(nodes.size + max_nodes**2 * edge.size, nodes.is_binary and edge.is_binary, write)


def _build_character_flattener(space: spaces.Text) -> Flattener:
    """One-hot encode the character at each position."""
    alphabet = "".join(sorted(space.character_set))  # the space's order can differ between processes

    def write(text: str, out: np.ndarray) -> None:
        for position, character in enumerate(text):
            out[position * len(alphabet) + alphabet.index(character)] = 1

    return Flattener(space.max_length * len(alphabet), True, write)


@lru_cache(maxsize=4096)
def _hash_words(text: str) -> list[int]:
    """Hash each word and bigram. Bigrams distinguish "red key, blue door" from "blue key, red door"."""
    words = re.findall(r"\w+", text.lower())
    terms = [*words, *map(" ".join, pairwise(words))]
    return [zlib.crc32(term.encode()) % WORD_BUCKET_COUNT for term in terms]  # `hash` varies by process


def _add_presence_flag(flattener: Flattener) -> Flattener:
    """Prepend a 1, which distinguishes an all-zero value from an absent one."""

    def write(value: Any, out: np.ndarray) -> None:
        out[0] = 1
        flattener.write(value, out[1:])

    return Flattener(1 + flattener.size, flattener.is_binary, write)


def _add_preprocessing(flattener: Flattener, preprocess: Callable[[Any], Any]) -> Flattener:
    def write(value: Any, out: np.ndarray) -> None:
        flattener.write(preprocess(value), out)

    return Flattener(flattener.size, flattener.is_binary, write)


def _compute_slices(flatteners: Iterable[Flattener]) -> list[slice]:
    offsets = accumulate((flattener.size for flattener in flatteners), initial=0)
    return [slice(start, stop) for start, stop in pairwise(offsets)]
