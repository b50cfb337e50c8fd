"""Rejects unknown setting keys, and suggests the key that the user meant."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from memrl.configuration.merge import SECTIONS
from memrl.errors import InputError, find_closest_name, is_same_name, make_unknown_name_error


class Equivalent(NamedTuple):
    """The memrl setting that corresponds to a name from another library."""

    key: str
    caveat: str = ""  # set where the value does not carry over unchanged
    fallback_key: str = ""  # for an agent that lacks `key`


# Names from Stable-Baselines3, CleanRL, Spinning Up and ALE. They are suggestions, never accepted as aliases.
FOREIGN_NAMES = {
    "batch_size": Equivalent("agent.batch"),
    "buffer_size": Equivalent("agent.replay"),
    "clip_range": Equivalent("agent.clip"),
    "ent_coef": Equivalent("agent.entropy_weight"),
    "frame_stack": Equivalent("env.stack"),
    "gamma": Equivalent("agent.discount"),
    "learning_starts": Equivalent("agent.learn_from"),
    "lr": Equivalent("agent.learning_rate"),
    "max_grad_norm": Equivalent("agent.max_gradient"),
    "n_envs": Equivalent("env.count"),
    "n_epochs": Equivalent("agent.epochs"),
    "n_step": Equivalent("agent.horizon"),
    "n_steps": Equivalent("agent.rollout", "PPO's n_steps is rollout / env.count", "agent.horizon"),
    "num_envs": Equivalent("env.count"),
    "polyak": Equivalent("agent.tau", "Spinning Up's polyak is 1 - tau; a small rate such as 0.005 is tau"),
    "repeat_action_probability": Equivalent("env.sticky"),
    "target_update_interval": Equivalent("agent.target_every"),
    "total_timesteps": Equivalent("steps"),
    "train_freq": Equivalent("agent.update_every"),
    "vf_coef": Equivalent("agent.value_weight"),
}


def check_keys(keys: Iterable[str], known_keys: Collection[str], command_keys: Collection[str]) -> None:
    """Raise for the first key that is not a setting. `parse_settings` checks the keys nested under a setting.

    Args:
        keys: The dotted keys that the user gave.
        known_keys: The keys of the run's, the agent's and the env's settings.
        command_keys: The keys without a section that the current command takes. They are only suggested.

    Raises:
        InputError: A key is unknown.
    """
    for key in keys:
        section, name = _split_section(key)
        setting_key = section + name.partition(".")[0] if section else key
        if key not in SECTIONS and setting_key not in known_keys:
            section_keys = [known_key for known_key in known_keys if "." in known_key]
            raise _make_unknown_key_error(key, [*command_keys, *section_keys])


def check_section_given(section: str, config: dict[str, Any]) -> None:
    """Raise unless `config` names the class for `section`, which is "agent" or "env"."""
    if config.get(section):
        return
    candidates = [key for key in config if "." not in key and key not in (*SECTIONS, *FOREIGN_NAMES)]
    if misspelled_key := find_closest_name(section, candidates):
        raise make_unknown_name_error("setting", misspelled_key, [section])
    raise InputError(f"give {section}=NAME, as in `agent=nec env=vizdoom`; `memrl list` shows the names")


def get_help_text(key: str, field: dataclasses.Field[Any]) -> str:
    """Return the help text of the setting `key`, followed by its names in other libraries."""
    help_text = field.metadata.get("help", "")
    equivalents = {name: equivalent for name, equivalent in FOREIGN_NAMES.items() if equivalent.key == key}
    notes = [equivalent.caveat for equivalent in equivalents.values() if equivalent.caveat]
    if names := [name for name, equivalent in equivalents.items() if not equivalent.caveat]:
        notes.append(f"{' or '.join(names)} in other libraries")
    return f"{help_text} ({'; '.join(notes)})" if notes else help_text


def _split_section(key: str) -> tuple[str, str]:
    """Split `agent.batch` into "agent." and "batch". The section of any other key is empty."""
    section, dot, name = key.partition(".")
    return (section + dot, name) if dot and section in SECTIONS else ("", key)


def _make_unknown_key_error(key: str, valid_keys: list[str]) -> InputError:
    # A YAML file may contain a key that is valid only on the command line.
    valid_keys = [valid_key for valid_key in valid_keys if valid_key != key]
    section, name = _split_section(key)
    message = f"unknown setting {key!r}"

    for valid_key in valid_keys:
        if _split_section(valid_key)[1] == name:  # the section is missing or wrong
            return InputError(f"{message}; did you mean {valid_key!r}?")

    for foreign_name, equivalent in FOREIGN_NAMES.items():
        if is_same_name(name, foreign_name):
            if equivalent.key not in valid_keys:
                if equivalent.fallback_key in valid_keys:
                    return InputError(f"{message}; did you mean {equivalent.fallback_key!r}?")
                # A similar spelling, such as learning_rate for learning_starts, would mislead.
                return InputError(
                    f"{message}, which has no equivalent here; `memrl config` lists the settings"
                )
            return InputError(f"{message}; did you mean {equivalent.key!r}? {equivalent.caveat}".rstrip())

    if not section and (closest := find_closest_name(key, valid_keys)):
        return InputError(f"{message}; did you mean {closest!r}?")
    sibling_keys = [valid_key for valid_key in valid_keys if _split_section(valid_key)[0] == section]
    return make_unknown_name_error("setting", key, sibling_keys)
