"""Flattens and merges configs: presets, a YAML file and overrides."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, get_origin

from memrl.configuration import registry
from memrl.errors import InputError, is_same_name
from memrl.settings import list_component_fields, select_by_prefix

# Unparsed values by dotted key, as on the command line.
type FlatConfig = dict[str, Any]

# Each of these keys names a class, and is the prefix of that class's settings.
SECTIONS = ("agent", "env")


def flatten_config(values: Mapping[Any, Any]) -> FlatConfig:
    """Flatten `agent: {name: A, batch: 8}` to `agent=A agent.batch=8`, and likewise `env`.

    Raises:
        InputError: A key is given in both nested and dotted form.
    """
    return _expand_sections(values, SECTIONS)


def flatten_components(config: FlatConfig, agent_settings_class: type) -> FlatConfig:
    """Flatten the agent's components, such as its memories and encoder. Other mappings remain values."""
    # The first pass expands groups such as `agent.memories`, and the second their members.
    for _ in range(2):
        config = _expand_sections(config, list_component_keys(config, agent_settings_class))
    return config


def list_component_keys(config: FlatConfig, agent_settings_class: type) -> list[str]:
    """Return the keys of the agent's components, of groups of components, and of the groups' members."""
    keys = []
    for field in list_component_fields(agent_settings_class):
        key = f"agent.{field.name}"
        keys.append(key)
        if get_origin(field.type) is dict:
            keys += [f"{key}.{subkey.partition('.')[0]}" for subkey in select_by_prefix(key, config)]
    return keys


def merge_configs(base: FlatConfig, overrides: FlatConfig) -> FlatConfig:
    """Apply `overrides` to `base`. An override that replaces a component drops that component's settings."""
    replaced_keys = [
        key
        for key in overrides
        if "." in key and key in base and not _has_same_class_name(base[key], overrides[key])
    ]
    # Overrides come last, because `parse_settings` applies `env.options` and `env.options.KEY` in order.
    inherited = {
        key: value for key, value in drop_subtrees(base, replaced_keys).items() if key not in overrides
    }
    return inherited | overrides


def drop_subtrees(config: Mapping[str, Any], keys: Iterable[str]) -> FlatConfig:
    """Return `config` without `keys` and the keys nested under them."""
    prefixes = tuple(f"{key}." for key in keys)
    return {key: value for key, value in config.items() if not f"{key}.".startswith(prefixes)}


def _expand_sections(values: Mapping[Any, Any], sections: Collection[str]) -> FlatConfig:
    config: FlatConfig = {}
    for outer_key, outer_value in values.items():
        if outer_key in sections and isinstance(outer_value, Mapping):
            items = {f"{outer_key}.{name}": value for name, value in outer_value.items()}
        else:
            items = {str(outer_key): outer_value}
        for key, value in items.items():
            if key.removesuffix(".name") in sections:
                key = key.removesuffix(".name")
            if key in config:
                raise InputError(f"{key} is set twice")
            config[key] = registry.get_class_name(value) if isinstance(value, type) else value
    return config


def _has_same_class_name(first: Any, second: Any) -> bool:
    """Compare component names without their module or file, which may have moved."""
    return is_same_name(str(first).rpartition(":")[2], str(second).rpartition(":")[2])
