"""Resolves a grid of settings into distinct, validated trials before any run starts."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memrl.configuration.run_config import Config, RunSettings
from memrl.errors import InputError
from memrl.settings import parse_settings
from memrl.sweeps.grid import expand_grid, parse_values
from memrl.sweeps.run_directories import FlatSettings, read_flat_settings


@dataclass(frozen=True)
class Trial:
    """One run of a sweep.

    Attributes:
        overrides: This trial's value of each key that the user specified.
        swept_overrides: The subset of `overrides` that varies within the sweep.
        config: The resolved config.
        settings: `config` as it will be read back from the run's config.yaml.
    """

    overrides: dict[str, Any]
    swept_overrides: dict[str, Any]
    config: Config
    settings: FlatSettings

    @property
    def variant(self) -> str:
        """A key that is equal for trials that differ only in seed."""
        return _make_variant_key(self.overrides)


def resolve_trials(grid: Mapping[str, Any]) -> list[Trial]:
    """Return one trial for each distinct config in the grid.

    Args:
        grid: The values of each setting, by dotted key, in any form that `parse_values` accepts.

    Raises:
        InputError: A combination is invalid, or names a class that a worker process cannot import.
    """
    combinations = expand_grid(grid, lambda key, text: _is_valid_literal(grid, key, text))
    swept_keys = [key for key in grid if len({repr(overrides[key]) for overrides in combinations}) > 1]
    config_by_variant: dict[str, Config] = {}  # Hydra is too slow to compose a config for every seed
    trials: dict[str, Trial] = {}
    for overrides in combinations:
        swept_overrides = {key: overrides[key] for key in swept_keys}
        variant = _make_variant_key(overrides)
        with annotate_errors(swept_overrides):
            if variant not in config_by_variant:
                config = _compose_config(overrides)
                config_by_variant[variant] = config
            elif "seed" in overrides:
                config = _replace_seed(config_by_variant[variant], overrides["seed"])
            else:
                config = config_by_variant[variant]
        _check_importable(config)
        settings = _roundtrip_config(config)
        trials.setdefault(repr(sorted(settings.items())), Trial(overrides, swept_overrides, config, settings))
    return list(trials.values())


@contextmanager
def annotate_errors(swept_overrides: Mapping[str, Any]) -> Iterator[None]:
    """Add a trial's swept values to any exception raised in the block."""
    description = " ".join(f"{key}={value}" for key, value in swept_overrides.items() if key != "seed")
    try:
        yield
    except InputError as error:
        if not description:
            raise
        message = f"with {description}: {error}"
        if "agent" in swept_overrides and str(error).startswith("unknown setting 'agent."):
            message += " (every agent must have the setting; sweep them one by one into the same out=)"
        raise InputError(message) from error
    except Exception as error:
        error.add_note(f"Raised while validating {description or 'the sweep'}. No run has started.")
        raise


def _is_valid_literal(grid: Mapping[str, Any], key: str, text: str) -> bool:
    """Return whether the grid's first agent and env accept `key=text`."""
    base_keys = grid.keys() & {"agent", "env", "config", "trust"}
    base_overrides = {base_key: parse_values(base_key, grid[base_key])[0] for base_key in base_keys}
    try:
        _compose_config(base_overrides | {key: text})
    except InputError:
        return False
    return True


def _make_variant_key(overrides: Mapping[str, Any]) -> str:
    return repr([(key, value) for key, value in overrides.items() if key != "seed"])


def _compose_config(overrides: Mapping[str, Any]) -> Config:
    settings = dict(overrides)
    agent = settings.pop("agent", None)
    env = settings.pop("env", None)
    return Config.from_overrides(agent, env, settings)


def _replace_seed(config: Config, seed: Any) -> Config:
    run_settings = parse_settings(RunSettings, dataclasses.asdict(config.run) | {"seed": seed})
    return dataclasses.replace(config, run=run_settings)


def _check_importable(config: Config) -> None:
    for name in config.find_user_code().values():
        if name.startswith(("__main__:", "memrl_user_")) or "<locals>" in name:
            raise InputError(f"a worker process cannot import {name}; specify it as FILE.py:Name")


def _roundtrip_config(config: Config) -> FlatSettings:
    """Write and read config.yaml, so that the result compares equal to the settings of a saved run."""
    with tempfile.TemporaryDirectory() as directory:
        config_file = Path(directory, "config.yaml")
        config_file.write_text(config.to_yaml(), encoding="utf-8")
        return read_flat_settings(config_file)
