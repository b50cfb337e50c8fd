"""Composes the presets in `memrl.configs`. No other module uses Hydra."""

import copy
import functools
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

_NO_PRESET = "custom"  # matches no file in any config group


def load_preset(agent: str | None, env: str | None) -> dict[str, Any]:
    """Merge the preset files of an env, an agent and their combination, where those exist.

    Args:
        agent: A registered agent name, or None for an agent with no presets.
        env: A registered env name, or None for an env with no presets.

    Returns:
        The nested values, which the caller may modify.
    """
    return copy.deepcopy(_compose_preset(agent, env))


@functools.cache  # composing takes longer than a short run
def _compose_preset(agent: str | None, env: str | None) -> dict[str, Any]:
    # Hydra gets only identifiers, because its override grammar misparses numbers and paths.
    overrides = [
        f"{group}={name if name and name.isidentifier() else _NO_PRESET}"
        for group, name in (("agent", agent), ("env", env))
    ]
    caller_hydra = GlobalHydra.instance().hydra  # the caller may be a Hydra application
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module("memrl.configs", version_base="1.3"):
            preset = compose("config", overrides=overrides)
    finally:
        GlobalHydra.instance().hydra = caller_hydra
    values: Any = OmegaConf.to_container(preset)
    return values
