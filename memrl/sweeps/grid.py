"""Expands lists and ranges of setting values into a grid of combinations."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from memrl.errors import InputError

MAX_RUNS = 1000

# A quote opens only where a value can start, so an apostrophe inside a path is an ordinary character.
_QUOTED = r"""(?:^|(?<=[\s,:\[({]))(?:"[^"]*"|'[^']*')"""
_INTEGER = r"\s*(-?\d{1,30})\s*"
_DOT_RANGE = re.compile(rf"{_INTEGER}\.\.{_INTEGER}")
_DASH_RANGE = re.compile(r"(\d{1,30})-(\d{1,30})")
_RANGE_CALL = re.compile(rf"range\({_INTEGER}(?:,{_INTEGER})?(?:,{_INTEGER})?\)")

LiteralCheck = Callable[[str, str], bool]  # (key, text) -> whether `text` is a valid value of the setting


def expand_grid(grid: Mapping[str, Any], is_valid_literal: LiteralCheck) -> list[dict[str, Any]]:
    """Return the Cartesian product of the values of all keys.

    `seed` varies slowest, so that the first results cover every other combination.

    Args:
        grid: The values of each setting, in any form that `parse_values` accepts.
        is_valid_literal: See `parse_values`.

    Raises:
        InputError: A value is malformed, or there are more than `MAX_RUNS` combinations.
    """
    axes = {key: parse_values(key, values, is_valid_literal) for key, values in grid.items()}
    run_count = math.prod(len(values) for values in axes.values())
    if run_count > MAX_RUNS:
        raise InputError(f"a sweep can have at most {MAX_RUNS:,} runs, got {run_count:,}")
    keys = sorted(axes, key=lambda key: key != "seed")
    combinations = itertools.product(*(axes[key] for key in keys))
    return [dict(zip(keys, combination, strict=True)) for combination in combinations]


def parse_values(key: str, spec: Any, is_valid_literal: LiteralCheck = lambda key, text: False) -> list[Any]:
    """Return the values of one swept setting.

    Args:
        key: The setting's dotted key.
        spec: An iterable of values, a single value, or command-line text such as `a,b`, `0..4`, `0-4` or
            `range(0,5)`. A mapping is a single value.
        is_valid_literal: Decides whether text such as `1-2` is one value, like the name of a level, or a
            range.

    Raises:
        InputError: `spec` is malformed or empty, or has more than `MAX_RUNS` values.
    """
    lazy_values: Iterable[Any]
    if isinstance(spec, str):
        items = _split_items(key, spec)
        lazy_values = (value for item in items for value in _expand_item(key, item, is_valid_literal))
    elif isinstance(spec, Iterable) and not isinstance(spec, Mapping):
        lazy_values = spec
    else:
        lazy_values = [spec]
    values = list(itertools.islice(lazy_values, MAX_RUNS + 1))
    if len(values) > MAX_RUNS:
        raise InputError(f"{key} has over {MAX_RUNS:,} values; a sweep can have at most {MAX_RUNS:,} runs")
    if not values:
        raise InputError(f"{key}={spec} has no values")
    return values


def _split_items(key: str, text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    if not text:
        return [""]
    items = []
    item_start = 0
    depth = 0
    for token in re.finditer(rf"{_QUOTED}|[,\[\](){{}}]", text):
        if token[0] in "[({":
            depth += 1
        elif token[0] in "])}":
            depth -= 1
        elif token[0] == "," and depth == 0:
            items.append(text[item_start : token.start()].strip())
            item_start = token.end()
    items.append(text[item_start:].strip())
    if depth != 0 and "," in text:
        raise InputError(f"{key}={text} has unbalanced brackets")
    return [item for item in items if item]


def _expand_item(key: str, item: str, is_valid_literal: LiteralCheck) -> Sequence[Any]:
    if re.fullmatch(_QUOTED, item):
        return [item[1:-1]]
    if _DASH_RANGE.fullmatch(item) and is_valid_literal(key, item):
        return [item]
    values = _parse_range(item)
    if values is None:
        return [item]
    if not values:
        raise InputError(f"{key}={item} is an empty range; expected a range such as 0..4 or range(0,5)")
    return values


def _parse_range(text: str) -> range | None:
    call = _RANGE_CALL.fullmatch(text)
    if call:
        arguments = [int(argument) for argument in call.groups() if argument]
        has_zero_step = len(arguments) == 3 and arguments[2] == 0
        return range(0) if has_zero_step else range(*arguments)
    bounds = _DOT_RANGE.fullmatch(text) or _DASH_RANGE.fullmatch(text)
    return range(int(bounds[1]), int(bounds[2]) + 1) if bounds else None
