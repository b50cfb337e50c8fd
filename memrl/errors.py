"""The errors that the command line prints as one line, and the name matching behind their suggestions."""

import difflib
import shlex
from collections.abc import Collection, Iterable

_MAX_LISTED_NAMES = 20


class InputError(ValueError):
    """A setting, path or user-defined component is invalid.

    The command line prints the message as one line and exits with status 2.
    """


class EnvError(RuntimeError):
    """A simulator failed repeatedly.

    The command line prints the message as one line and exits with status 1.
    """


def make_missing_package_error(subject: str, dependency: str, requirement: str) -> InputError:
    """Build the error for a missing optional package.

    Args:
        subject: The feature that needs the package.
        dependency: The package, as the message names it.
        requirement: The argument for `pip install`. Avoid `.[extra]`, which works only in a clone.
    """
    return InputError(f"{subject} needs {dependency}; run: pip install {shlex.quote(requirement)}")


def make_unknown_name_error(category: str, name: str, known_names: Iterable[str]) -> InputError:
    """Build the error for an unknown name. It suggests the closest known name, or else lists them.

    Args:
        category: What the name refers to, such as "setting" or "agent".
        name: The name that was given.
        known_names: The valid names.
    """
    candidates = sorted(known_names)
    message = f"unknown {category} {name!r}"
    if not candidates:
        return InputError(message)
    if closest := find_closest_name(name, candidates):
        return InputError(f"{message}; did you mean {closest!r}?")
    if len(candidates) > _MAX_LISTED_NAMES:
        candidates = [*candidates[:_MAX_LISTED_NAMES], "..."]
    return InputError(f"{message}; choose from {', '.join(candidates)}")


def find_closest_name(name: str, known_names: Collection[str]) -> str | None:
    """Return the known name that is most similar to `name`, or None if none is similar."""
    # A common prefix such as `agent.` would make any two names look similar.
    prefix = name[: name.rfind(".") + 1]
    if not all(candidate.startswith(prefix) for candidate in known_names):
        prefix = ""
    candidates = {_normalize_name(candidate.removeprefix(prefix)): candidate for candidate in known_names}
    matches = difflib.get_close_matches(_normalize_name(name.removeprefix(prefix)), candidates, n=1)
    return candidates[matches[0]] if matches else None


def match_name(category: str, name: str, known_names: Iterable[str]) -> str:
    """Return the known name that equals `name`, ignoring case and punctuation.

    Raises:
        InputError: No known name matches. The message calls `name` an unknown `category`.
    """
    candidates = {_normalize_name(candidate): candidate for candidate in known_names}
    normalized_name = _normalize_name(name)
    if normalized_name not in candidates:
        raise make_unknown_name_error(category, name, candidates.values())
    return candidates[normalized_name]


def is_same_name(first: str, second: str) -> bool:
    """Return whether two names are equal, ignoring case and punctuation."""
    return _normalize_name(first) == _normalize_name(second)


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
