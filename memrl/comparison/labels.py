"""Builds short labels for tasks and agents from the settings in which they differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import PurePath
from typing import Any

from memrl.comparison.setting_names import AGENT_SPECIFIC_ENV_KEYS, GYM_ENV, TASK_NAME_KEYS

Settings = dict[str, Any]  # with keys as on the command line

DISPLAY_NAME_KEY = "name"  # added to a run's settings: the agent's name in labels, which the user can choose
_MAX_LISTED_KEYS = 3  # if more keys vary, labels omit the majority values


def group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Partition `items` by `key`, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def to_canonical_json(value: Any) -> str:
    """Serialize `value` with sorted keys, so that settings can be compared and used as dict keys."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def select_task_settings(settings: Settings) -> Settings:
    """Return the settings that define the task. Returns are comparable only if these are equal."""
    return {key: value for key, value in settings.items() if _is_task_key(key)}


def select_agent_settings(settings: Settings) -> Settings:
    """Return the settings outside the task, except `steps`, and also `env`, on which presets depend."""
    selected = {key: value for key, value in settings.items() if key != "steps" and not _is_task_key(key)}
    return selected | {"env": settings["env"]}


def strip_directory(name: str) -> str:
    """Shorten `/some/directory/file.py:Class` to `file.py:Class`."""
    return PurePath(name).name


def build_task_labels(tasks: list[Settings]) -> dict[str, str]:
    """Label each task with its name and the settings that distinguish it from tasks of the same name.

    Args:
        tasks: Results of `select_task_settings`, possibly with duplicates.

    Returns:
        The label of each task, keyed by its `to_canonical_json`.
    """
    labels = {}
    for variants in group_by(_drop_duplicates(tasks), _format_task_name):
        for task, keys in zip(variants, _find_differing_keys(variants), strict=True):
            parts = [_format_task_name(task), *(_format_setting(task, key) for key in keys)]
            labels[to_canonical_json(task)] = " ".join(parts)
    return labels


def build_agent_labels(agents: list[Settings], notes: list[str]) -> dict[str, str]:
    """Label each agent with its name and the settings that distinguish its variants on the same env.

    Args:
        agents: Results of `select_agent_settings`, possibly with duplicates.
        notes: Receives a note that lists any majority values omitted from the labels.

    Returns:
        The label of each agent, keyed by its `to_canonical_json`.
    """
    labels = {}
    for variants in group_by(_drop_duplicates(agents), lambda agent: (agent[DISPLAY_NAME_KEY], agent["env"])):
        name = variants[0][DISPLAY_NAME_KEY]
        shortened_variants = _shorten_paths(variants)
        differing_keys = _find_differing_keys(shortened_variants)
        omitted = _find_majority_settings(shortened_variants, differing_keys)
        for agent, shortened, keys in zip(variants, shortened_variants, differing_keys, strict=True):
            parts = [_format_setting(shortened, key) for key in keys]
            labels[to_canonical_json(agent)] = " ".join(
                [name, *(part for part in parts if part not in omitted)]
            )
        if omitted:
            env_name = strip_directory(variants[0]["env"])
            notes.append(f"Unless its label says otherwise, {name} on {env_name} has {' '.join(omitted)}.")
    return labels


def _is_task_key(key: str) -> bool:
    return key.partition(".")[0] == "env" and key not in AGENT_SPECIFIC_ENV_KEYS


def _drop_duplicates(variants: list[Settings]) -> list[Settings]:
    return [duplicates[0] for duplicates in group_by(variants, to_canonical_json)]


def _format_task_name(task: Settings) -> str:
    names = [task["env"], *(str(task[key]) for key in TASK_NAME_KEYS if key in task)]
    if task["env"] == GYM_ENV and len(names) > 1:
        del names[0]
    return " ".join(strip_directory(name) if PurePath(name).is_absolute() else name for name in names)


def _format_setting(settings: Settings, key: str) -> str:
    """Return `key=value`, without `env.` in a task's label and without `agent.` in an agent's."""
    short_key = key.removeprefix("env." if _is_task_key(key) else "agent.")
    value = settings.get(key, "unset")
    return f"{short_key}={value if isinstance(value, str) else to_canonical_json(value)}"


def _shorten_paths(variants: list[Settings]) -> list[Settings]:
    """Strip the directory from each absolute path whose file name is unique among the variants."""
    strings = {value for settings in variants for value in settings.values() if isinstance(value, str)}
    paths = [string for string in strings if PurePath(string).is_absolute()]
    unique_paths = [same_name[0] for same_name in group_by(paths, strip_directory) if len(same_name) == 1]
    return [
        {key: strip_directory(value) if value in unique_paths else value for key, value in settings.items()}
        for settings in variants
    ]


def _get_scope(settings: Settings, key: str) -> tuple[Any, ...]:
    """Return the names of the components that `key` belongs to: the env, the agent, and the direct parent.

    A setting is compared only within its scope. For example, `agent.memory.size` does not distinguish an
    LSTM from a DNC, since `agent.memory` already does.
    """
    if key in ("agent", "env"):
        return ()
    if _is_task_key(key):
        return (settings["env"],)
    parent_key = key.rpartition(".")[0]
    return settings["env"], settings["agent"], settings.get(parent_key)


def _find_differing_keys(variants: list[Settings]) -> list[list[str]]:
    """Return, for each variant, the keys that have more than one value within their scope."""
    keys = dict.fromkeys(key for settings in variants for key in settings)
    values = defaultdict(set)
    for settings in variants:
        for key in keys:
            value = to_canonical_json(settings[key]) if key in settings else None
            values[key, _get_scope(settings, key)].add(value)
    return [[key for key in keys if len(values[key, _get_scope(settings, key)]) > 1] for settings in variants]


def _find_majority_settings(variants: list[Settings], differing_keys: list[list[str]]) -> list[str]:
    """Return each `key=value` that over half of the variants have, if too many keys vary to list them all."""
    varying_keys = dict.fromkeys(key for keys in differing_keys for key in keys)
    if len(varying_keys) <= _MAX_LISTED_KEYS:
        return []
    majority_settings = []
    for key in varying_keys:
        counts = Counter(_format_setting(settings, key) for settings in variants if key in settings)
        formatted_setting, count = counts.most_common(1)[0]
        if count > len(variants) / 2:
            majority_settings.append(formatted_setting)
    return majority_settings
