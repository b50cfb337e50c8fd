"""Resolves `env.id` in Gymnasium's registry and creates the env."""

import contextlib
import importlib
import sys
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from memrl.errors import InputError, make_missing_package_error, match_name

DEFAULT_MAX_STEPS = 1000
MISSING_DEPENDENCY_ERRORS = (gymnasium.error.DependencyNotInstalled, ImportError)
# Lowercase id prefixes -> (module that registers the ids, pip package).
_PACKAGES_BY_PREFIX = {
    ("minigrid-", "babyai-"): ("minigrid", "minigrid"),
    ("miniworld-",): ("miniworld", "miniworld"),
    ("popgym-",): ("popgym", "popgym"),
    ("highway-",): ("highway_env", "highway-env"),
    ("fetch", "pointmaze", "antmaze", "handmanipulate", "adroit"): (
        "gymnasium_robotics",
        "gymnasium-robotics",
    ),
}
_PACKAGES_WITH_INTERNAL_TIME_LIMIT = ("ale_py.", "memrl.envs.", "minigrid.", "miniworld.", "popgym.")


def find_registration(env_id: str) -> EnvSpec:
    """Look up `Id` or `module:Id`, ignoring case. An id without a version selects the latest.

    Raises:
        InputError: The id is unknown, or the package that registers it is not installed.
    """
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        _import_user_module(module_name)
    elif name not in gymnasium.registry:
        _import_known_package(name.lower())
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    latest_by_name = {spec.id.removesuffix(f"-v{spec.version}"): spec for spec in specs}
    candidates = latest_by_name | gymnasium.registry
    with contextlib.suppress(InputError):
        return candidates[match_name("id", name, candidates)]
    return candidates[match_name("id", name, gymnasium.registry)]  # raises, and suggests a versioned id


def make_env(registration: EnvSpec, options: dict[str, Any], max_steps: int | None) -> gymnasium.Env:
    """Create an env that always has a time limit.

    Args:
        registration: The env's entry in Gymnasium's registry.
        options: Keyword arguments for `gymnasium.make`.
        max_steps: The time limit. None falls back to `options`, the registration, then `DEFAULT_MAX_STEPS`.

    Raises:
        InputError: The env's constructor fails with non-empty `options`.
    """
    options = dict(options)
    max_steps_option = options.pop("max_episode_steps", None)
    time_limit = max_steps or max_steps_option or registration.max_episode_steps
    if time_limit is None and not str(registration.entry_point).startswith(
        _PACKAGES_WITH_INTERNAL_TIME_LIMIT
    ):
        time_limit = DEFAULT_MAX_STEPS
    # Gymnasium's checker warns about cases that the adapter handles, such as a reused observation buffer.
    make_options = {"disable_env_checker": True, **options}
    try:
        return gymnasium.make(registration, max_episode_steps=time_limit, **make_options)
    except Exception as error:
        if not options or isinstance(error, MISSING_DEPENDENCY_ERRORS):
            raise
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise InputError(f"invalid env.options={options}: {type(error).__name__}: {cause}") from None


def _import_user_module(module_name: str) -> None:
    if not all(part.isidentifier() for part in module_name.split(".")) or module_name.endswith(".py"):
        raise InputError("expected a module name before the colon, as in my_envs:Maze-v0")
    # Unlike `python -m`, a console script does not put the working directory on sys.path.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.import_module(module_name)


def _import_known_package(lowercase_id: str) -> None:
    if lowercase_id.startswith("vizdoom"):
        raise InputError("use env=vizdoom, because ViZDoom's Gymnasium wrapper reports a timeout as terminal")
    for prefixes, (module_name, package) in _PACKAGES_BY_PREFIX.items():
        if lowercase_id.startswith(prefixes):
            try:
                importlib.import_module(module_name)
            except ImportError:
                raise make_missing_package_error("the env", f"the package {package}", package) from None
            return
    import ale_py  # the fallback, because legacy Atari ids have no common prefix

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # suppresses the banner
