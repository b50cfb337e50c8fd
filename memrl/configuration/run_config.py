"""The resolved settings of a run, composed from presets and overrides or read from a run directory."""

import dataclasses
import inspect
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from memrl.agent import Agent, AgentSettings
from memrl.checkpoint.migrations import FORMAT_VERSION
from memrl.configuration import merge, registry, setting_keys, yaml_io
from memrl.configuration.merge import SECTIONS, FlatConfig
from memrl.configuration.presets import load_preset
from memrl.env import Env, EnvSettings
from memrl.errors import InputError
from memrl.settings import (
    ComponentConfig,
    TrustCheck,
    allow_all,
    find_components,
    is_resumable,
    parse_settings,
    select_by_prefix,
    setting,
    to_dict,
)
from memrl.utils.files import path_exists_strict

_ASSIGNMENT_WIDTH = 32  # of the KEY=VALUE column of `memrl config`


@dataclass
class RunSettings:
    """The settings that have no `agent.` or `env.` prefix."""

    steps: int = setting(
        100_000,
        "Total agent steps, summed over envs and rounded up to a multiple of env.count",
        low=1,
        resumable=True,
    )
    seed: int = setting(0, "Seed of all random number generators", low=0)
    device: str = setting("auto", "Device: cpu, cuda, cuda:N, or auto for CUDA if available", resumable=True)
    threads: int = setting(
        2, "Thread count of torch and FAISS; it can affect rounding", low=1, high=1024, resumable=True
    )
    eval_every: int = setting(
        0, "Steps between evaluations during training; 0 disables them", low=0, resumable=True
    )
    eval_episodes: int = setting(
        100, "Episodes per evaluation; 0 disables the final evaluation", low=0, resumable=True
    )
    log_every: int = setting(1000, "Steps between metrics records", low=1, resumable=True)
    checkpoint_seconds: float = setting(120.0, "Seconds between checkpoints", low=0, resumable=True)

    def __post_init__(self) -> None:
        if self.eval_every and not self.eval_episodes:
            raise InputError(f"eval_episodes must be >= 1 with eval_every={self.eval_every}, got 0")


RUN_KEYS = tuple(field.name for field in dataclasses.fields(RunSettings))
# The keys without a section that each command takes.
TRAIN_KEYS = (*SECTIONS, *RUN_KEYS, "config", "out", "trust")
RESUME_KEYS = (*SECTIONS, *RUN_KEYS)
LOAD_KEYS = (*SECTIONS, "device", "threads")


@dataclass
class _ConfigFileSettings:
    config: str | None = setting(None, "YAML file or run directory to read settings from")
    trust: bool = setting(False, "Execute the user code that a run's config names")


@dataclass(frozen=True)
class Config:
    """The classes and the validated settings of a run.

    Attributes:
        agent_name: The agent's registered name, `module:Class` or `/absolute/file.py:Class`.
        env_name: The env's name, in the same forms.
        agent_class: The class that `agent_name` refers to.
        env_class: The class that `env_name` refers to.
        run: The settings without a prefix.
        agent: The `agent.` settings.
        env: The `env.` settings.
    """

    agent_name: str
    env_name: str
    agent_class: type[Agent]
    env_class: type[Env]
    run: RunSettings
    agent: AgentSettings
    env: EnvSettings

    @classmethod
    def from_overrides(
        cls, agent: str | type | None, env: str | type | None, overrides: Mapping[str, Any]
    ) -> Self:
        """Merge the presets for `agent` and `env`, then the file that `config` names, then `overrides`.

        Args:
            agent: A name or a class. None if `overrides` or the file names the agent.
            env: Likewise for the env.
            overrides: Values by command-line key. If `config` is a run, the user code that it names is
                executed only if `overrides` name the same code or set `trust`.

        Raises:
            InputError: A name, key or value is invalid, or a run names untrusted code.
        """
        names = {section: name for section, name in (("agent", agent), ("env", env)) if name}
        user_values = merge.flatten_config(names) | merge.flatten_config(overrides)
        file_options = {
            key: user_values.pop(key) for key in vars(_ConfigFileSettings()) if key in user_values
        }
        file_settings = parse_settings(_ConfigFileSettings, file_options)

        file_values: FlatConfig = {}
        check_trust: TrustCheck = allow_all
        if file_settings.config is not None:
            file_values, is_run_config = yaml_io.load_config_file(file_settings.config)
            if is_run_config and not file_settings.trust:
                check_trust = _make_trust_check(user_values, file_settings.config)

        for section in SECTIONS:
            setting_keys.check_section_given(section, file_values | user_values)
        classes = _load_classes(file_values | user_values, check_trust)
        preset_values = _load_preset_values(classes)
        file_values = merge.flatten_components(file_values, classes.agent_class.Settings)
        user_values = merge.flatten_components(user_values, classes.agent_class.Settings)
        values = merge.merge_configs(preset_values, merge.merge_configs(file_values, user_values))
        setting_keys.check_keys(values, _list_keys(classes.agent_class, classes.env_class), TRAIN_KEYS)
        return cls._parse_values(classes, values, check_trust)

    @classmethod
    def from_run_directory(
        cls, run: Path, overrides: Mapping[str, Any], trust: bool, command_keys: Collection[str] = RESUME_KEYS
    ) -> Self:
        """Read a run's config.yaml and apply `overrides`.

        Args:
            run: The run directory.
            overrides: Values by command-line key. They may give a new location for the run's user code.
            trust: Whether to execute user code that the run names and `overrides` do not.
            command_keys: The keys without a section to suggest for an unknown key.

        Raises:
            InputError: `run` is not a run directory, it names untrusted code, or an override is invalid or
                changes a structural setting.
        """
        saved_values = _read_saved_values(run)
        user_values = merge.flatten_config(overrides)
        for section in SECTIONS:
            if section in user_values:
                if not registry.is_user_code(str(saved_values[section])):
                    raise InputError(f"cannot change the {section} of an existing run, only its settings")
                saved_values[section] = user_values[section]  # the user's code has moved

        check_trust = allow_all if trust else _make_trust_check(user_values, "this run")
        classes = _load_classes(saved_values, check_trust)
        saved_values = merge.flatten_components(saved_values, classes.agent_class.Settings)
        user_values = merge.flatten_components(user_values, classes.agent_class.Settings)
        for key in merge.list_component_keys(saved_values, classes.agent_class.Settings):
            if _refers_to_user_code(saved_values, key) and _refers_to_user_code(user_values, key):
                saved_values[key] = user_values[key]

        values = merge.merge_configs(saved_values, user_values)
        setting_keys.check_keys(values, _list_keys(classes.agent_class, classes.env_class), command_keys)
        config = cls._parse_values(classes, values, check_trust)
        _check_structural_settings(config, saved_config=cls._parse_values(classes, saved_values, check_trust))
        return config

    @classmethod
    def _parse_values(cls, classes: _RunClasses, values: FlatConfig, check_trust: TrustCheck) -> Self:
        agent_class, env_class = classes.agent_class, classes.env_class
        run = parse_settings(RunSettings, merge.drop_subtrees(values, SECTIONS))
        agent = parse_settings(agent_class.Settings, select_by_prefix("agent", values), "agent.", check_trust)
        env = parse_settings(env_class.Settings, select_by_prefix("env", values), "env.")
        for key, name in env.user_code().items():
            check_trust(f"env.{key}", name)
        if agent_class.env_count not in (None, env.count):
            raise InputError(
                f"agent={classes.agent_name} needs env.count={agent_class.env_count}, got {env.count}"
            )
        return cls(classes.agent_name, classes.env_name, agent_class, env_class, run, agent, env)

    def get_sections(self) -> dict[str, Any]:
        """Return each settings object by its key prefix: "", "agent.", "agent.memory.", "env." and so on."""
        components = find_components(self.agent)
        component_sections = {f"agent.{key}.": component.settings for key, component in components.items()}
        return {"": self.run, "agent.": self.agent, **component_sections, "env.": self.env}

    def find_user_code(self) -> dict[str, str]:
        """Return the settings that name code outside memrl and its installed plug-ins, by key."""
        classes = {key: name for key, name in self._get_class_names().items() if registry.is_user_code(name)}
        return classes | {f"env.{key}": name for key, name in self.env.user_code().items()}

    def check_resumable(self, keys: Collection[str]) -> None:
        """Raise `InputError` unless `resume` can change all of `keys`."""
        setting_keys.check_keys(keys, _list_keys(self.agent_class, self.env_class), RESUME_KEYS)
        resumable_keys = [
            prefix + field.name
            for prefix, settings in self.get_sections().items()
            for field in dataclasses.fields(settings)
            if is_resumable(type(settings), field.name)
        ]
        for key in keys:
            if key not in resumable_keys:
                raise InputError(f"resume cannot change {key}; it can change {', '.join(resumable_keys)}")

    def format_settings(self) -> str:
        """Format every setting as a `KEY=VALUE # help` line, with a paragraph for each section."""
        class_names = self._get_class_names()
        paragraphs = []
        for prefix, settings in self.get_sections().items():
            section = prefix.removesuffix(".")
            lines = [f"{section}={class_names[section]}"] if section else []
            for field in dataclasses.fields(settings):
                value = getattr(settings, field.name)
                if find_components({field.name: value}):
                    continue  # a component has its own paragraph
                key = prefix + field.name
                assignment = f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"
                lines.append(f"{assignment:<{_ASSIGNMENT_WIDTH}} # {setting_keys.get_help_text(key, field)}")
            paragraphs.append("\n".join(lines))
        return "\n\n".join(paragraphs)

    def to_yaml(self) -> str:
        """Return the contents of the run's config.yaml."""
        values = {
            "format": FORMAT_VERSION,
            **dataclasses.asdict(self.run),
            "agent": {"name": self.agent_name, **to_dict(self.agent)},
            "env": {"name": self.env_name, **dataclasses.asdict(self.env)},
        }
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)

    def _get_class_names(self) -> dict[str, str]:
        components = {
            f"agent.{key}": component.name for key, component in find_components(self.agent).items()
        }
        return {"agent": self.agent_name, **components, "env": self.env_name}


@dataclass(frozen=True)
class _RunClasses:
    agent_name: str
    env_name: str
    agent_class: type[Agent]
    env_class: type[Env]


def _load_classes(values: FlatConfig, check_trust: TrustCheck) -> _RunClasses:
    for section in SECTIONS:
        if _refers_to_user_code(values, section):
            check_trust(section, str(values[section]))
    agent_name = registry.canonicalize_name("agents", str(values["agent"]))
    env_name = registry.canonicalize_name("envs", str(values["env"]))
    agent_class = registry.load_component("agents", agent_name, Agent)
    env_class = registry.load_component("envs", env_name, Env)
    return _RunClasses(agent_name, env_name, agent_class, env_class)


def _refers_to_user_code(values: FlatConfig, key: str) -> bool:
    return key in values and registry.is_user_code(str(values[key]))


def _list_keys(agent_class: type[Agent], env_class: type[Env]) -> list[str]:
    agent_keys = [f"agent.{field.name}" for field in dataclasses.fields(agent_class.Settings)]
    env_keys = [f"env.{field.name}" for field in dataclasses.fields(env_class.Settings)]
    return [*RUN_KEYS, *agent_keys, *env_keys]


def _load_preset_values(classes: _RunClasses) -> FlatConfig:
    preset = load_preset(
        registry.find_registered_base("agents", classes.agent_name, Agent),
        registry.find_registered_base("envs", classes.env_name, Env),
    )
    values = merge.flatten_components(merge.flatten_config(preset), classes.agent_class.Settings)
    # A default that a user's subclass declares takes precedence over the presets that it inherits.
    if registry.is_user_code(classes.agent_name):
        values = merge.drop_subtrees(values, _list_user_declared_keys("agent", classes.agent_class.Settings))
    if registry.is_user_code(classes.env_name):
        values = merge.drop_subtrees(values, _list_user_declared_keys("env", classes.env_class.Settings))
    if classes.agent_class.env_count:
        values["env.count"] = classes.agent_class.env_count
    return values


def _list_user_declared_keys(section: str, settings_class: type) -> list[str]:
    user_classes = [cls for cls in settings_class.__mro__ if not cls.__module__.startswith("memrl.")]
    return [f"{section}.{name}" for cls in user_classes for name in inspect.get_annotations(cls)]


def _read_saved_values(run: Path) -> FlatConfig:
    file = run / "config.yaml"
    if not (path_exists_strict(file) and file.is_file()):
        raise InputError(f"{run} is not a run directory: it has no config.yaml")
    values = merge.flatten_config(yaml_io.read_settings_file(file))
    for key in ("format", *SECTIONS):
        if key not in values:
            raise InputError(f"{file} is not a run's config: it has no {key}")
    del values["format"]
    return values


def _make_trust_check(user_values: FlatConfig, source: str) -> TrustCheck:
    """Return a check that accepts only the code that `user_values` name. `source` appears in its error."""

    def check_trust(key: str, name: str) -> None:
        if str(user_values.get(key)) == name:
            return
        # An env's settings may normalize the user's value, and execute nothing until the env is constructed.
        if key.startswith("env.") and key in user_values:
            return
        raise InputError(
            f"{source} would execute {key}={name}, which is not part of memrl; "
            "if you trust it, add --trust (trust=True in Python)"
        )

    return check_trust


def _check_structural_settings(config: Config, saved_config: Config) -> None:
    saved_sections = saved_config.get_sections()
    for prefix, settings in config.get_sections().items():
        fields = dataclasses.fields(settings)
        structural_names = [field.name for field in fields if field.metadata.get("structural")]
        changeable_names = [field.name for field in fields if field.name not in structural_names]
        for name in structural_names:
            value = _replace_components_with_names(getattr(settings, name))
            saved_value = _replace_components_with_names(getattr(saved_sections[prefix], name))
            if value != saved_value:
                hint = f"; these can change: {', '.join(changeable_names)}" if changeable_names else ""
                raise InputError(f"{prefix}{name} is fixed by training{hint}")


def _replace_components_with_names(value: Any) -> Any:
    """Omit a component's settings from a comparison, since they are compared as a separate section."""
    if isinstance(value, dict):
        return {key: _replace_components_with_names(item) for key, item in value.items()}
    return value.name if isinstance(value, ComponentConfig) else value
