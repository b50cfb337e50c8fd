"""Reads the runs in a sweep directory, and assigns an existing or new run directory to each trial.

Runs are matched by their settings, never by name. Importing this module does not import torch.
"""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memrl.configuration.yaml_io import read_settings_file
from memrl.errors import InputError
from memrl.training.run_directory import is_empty_directory, read_summary

if TYPE_CHECKING:
    from memrl.sweeps.trials import Trial

FlatSettings = dict[str, Any]  # every leaf of config.yaml by dotted key, such as `agent.name`

# A run that is resumed with other values of these settings counts as the same run.
_NON_IDENTIFYING_KEYS = ("steps", "device", "checkpoint_seconds")
_MAX_STEM_LENGTH = 100
_DIGEST_LENGTH = 6
_MISSING = object()


def read_flat_settings(config_file: Path) -> FlatSettings:
    """Read a config.yaml and flatten every mapping in it to dotted keys.

    Raises:
        InputError: The file is missing or invalid.
    """
    return dict(_iterate_leaves(read_settings_file(config_file), prefix=""))


def try_read_settings(run_directory: Path) -> FlatSettings | None:
    """Return a run's settings, or None if the directory has no valid config.yaml."""
    try:
        settings = read_flat_settings(run_directory / "config.yaml")
    except InputError, RecursionError:
        return None
    return settings if isinstance(settings.get("steps"), int) else None


def try_read_summary(run_directory: Path) -> dict[str, Any] | None:
    """Return a run's summary, or None if the directory has no valid summary.json."""
    try:
        return read_summary(run_directory)
    except OSError, ValueError:
        return None


def make_run_key(settings: FlatSettings) -> str:
    """Return a key that is equal for settings that describe the same run."""
    return repr(sorted((key, value) for key, value in settings.items() if key not in _NON_IDENTIFYING_KEYS))


def is_run_finished(run_directory: Path, settings: FlatSettings) -> bool:
    """Return whether a run has all the steps and the final evaluation that `settings` require."""
    saved_settings = try_read_settings(run_directory)
    summary = try_read_summary(run_directory)
    if not saved_settings or not summary:
        return False
    if saved_settings["steps"] != settings["steps"] or summary["steps"] < settings["steps"]:
        return False
    return bool(summary["evaluation"]) or settings["eval_episodes"] == 0


def find_existing_runs(sweep_directory: Path) -> dict[Path, FlatSettings]:
    """Return the settings of each run directly under `sweep_directory`."""
    candidates = {path: try_read_settings(path) for path in sorted(sweep_directory.iterdir())}
    return {path: settings for path, settings in candidates.items() if settings}


def assign_run_directories(
    trials: Sequence[Trial], sweep_directory: Path, existing_runs: Mapping[Path, FlatSettings]
) -> list[Path]:
    """Return a directory for each trial: an existing run with the same settings, or else an unused name."""
    directories = _match_existing_runs(trials, existing_runs)
    varying_keys = _find_varying_keys(trials, list(existing_runs.values()))
    # Some file systems are case-insensitive.
    used_names = {path.name.casefold() for path in sweep_directory.iterdir() if not is_empty_directory(path)}
    for index, trial in enumerate(trials):
        if index not in directories:
            candidates = _generate_run_names(trial, varying_keys)
            name = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
            used_names.add(name.casefold())
            directories[index] = sweep_directory / name
    return [directories[index] for index in range(len(trials))]


def _iterate_leaves(mapping: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in mapping.items():
        if isinstance(value, dict):
            yield from _iterate_leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _match_existing_runs(
    trials: Sequence[Trial], existing_runs: Mapping[Path, FlatSettings]
) -> dict[int, Path]:
    """Return the existing run of each trial that has one, by trial index."""
    indices_by_run_key = defaultdict(list)
    for index, trial in enumerate(trials):
        indices_by_run_key[make_run_key(trial.settings)].append(index)
    paths_by_run_key = defaultdict(list)
    for path, saved_settings in existing_runs.items():
        paths_by_run_key[make_run_key(saved_settings)].append(path)

    matches: dict[int, Path] = {}
    for run_key, indices in indices_by_run_key.items():
        paths = paths_by_run_key[run_key]
        for compared_keys in (_NON_IDENTIFYING_KEYS, ("steps",)):  # exact matches take precedence
            for index, path in itertools.product(indices, paths):
                if index in matches or path in matches.values():
                    continue
                if all(existing_runs[path].get(key) == trials[index].settings[key] for key in compared_keys):
                    matches[index] = path
        # With several trials or several runs, it is ambiguous which run to extend.
        if len(indices) == len(paths) == 1:
            index, path = indices[0], paths[0]
            if existing_runs[path]["steps"] < trials[index].settings["steps"] and _can_resume(path):
                matches[index] = path
    return matches


def _can_resume(run_directory: Path) -> bool:
    from memrl.checkpoint.storage import list_checkpoints  # imports torch

    # A run whose checkpoints were deleted would restart from step 0 and overwrite its results.
    return not try_read_summary(run_directory) or bool(list_checkpoints(run_directory))


def _find_varying_keys(trials: Sequence[Trial], existing_settings: Sequence[FlatSettings]) -> list[str]:
    """Return the overridden keys whose values differ among the trials and the existing runs."""
    varying_keys = []
    for key in trials[0].overrides.keys() - {"agent", "env", "seed"}:  # every run name has these three
        values = [_get_value(trial.settings, key, trial.overrides[key]) for trial in trials]
        values += [_get_value(settings, key, _MISSING) for settings in existing_settings]
        if len({repr(value) for value in values if value is not _MISSING}) > 1:
            varying_keys.append(key)
    return sorted(varying_keys)


def _get_value(settings: FlatSettings, key: str, default: Any) -> Any:
    """Return a setting's value. The value of a component, such as `agent.memory`, is its name."""
    return settings.get(key, settings.get(f"{key}.name", default))


def _generate_run_names(trial: Trial, varying_keys: Sequence[str]) -> Iterator[str]:
    """Yield a name such as `dqn-gym-discount_0.9-seed0`, then variants with a digest of the settings."""
    settings = trial.settings
    parts = [_make_slug(settings["agent.name"]), _make_slug(settings["env.name"])]
    for key in varying_keys:
        short_key = key.split(".", 1)[-1]
        value = _get_value(settings, key, trial.overrides[key])
        parts.append(f"{_make_slug(short_key)}_{_make_slug(value)}")
    stem = "-".join(parts)[:_MAX_STEM_LENGTH]
    yield f"{stem}-seed{settings['seed']}"
    for attempt in itertools.count():
        digest = hashlib.sha256(repr((sorted(settings.items()), attempt)).encode()).hexdigest()
        yield f"{stem}-{digest[:_DIGEST_LENGTH]}-seed{settings['seed']}"


def _make_slug(value: Any) -> str:
    """Format a value with characters that are safe in any shell and file system."""
    text = str(value)
    if not isinstance(value, list | dict):
        text = re.sub(r".*[:/\\]|\.(yaml|yml|cfg)$", "", text)  # only the class name or the file stem
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text).strip("_.") or "x"
