"""Support for Gymnasium's MuJoCo envs: the dependency check, warning handling and OpenGL setup."""

import functools
import importlib
import os
import subprocess
import sys
import tempfile
import warnings
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from memrl.errors import InputError, make_missing_package_error

from .registry import MISSING_DEPENDENCY_ERRORS

_MUJOCO_ENVS_PACKAGE = "gymnasium.envs.mujoco"
_OPENGL_BACKENDS = ("glfw", "egl", "osmesa")
_RENDER_TEST = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"
_JOINT_TRANSMISSION = 0  # mjTRN_JOINT


def prepare_mujoco_env(registration: EnvSpec) -> None:
    """Validate one of Gymnasium's MuJoCo ids and install a warning handler. Other ids are ignored.

    Raises:
        InputError: Gymnasium has removed this version of the env, or MuJoCo is not installed.
    """
    versions = [spec for spec in gymnasium.registry.values() if spec.name == registration.name]
    latest = max(versions, key=lambda spec: spec.version or 0)
    if registration.namespace or not str(latest.entry_point).startswith(_MUJOCO_ENVS_PACKAGE):
        return
    is_removed = callable(registration.entry_point)  # a stub that raises
    removal_message = f"Gymnasium has removed this version; use env.id={latest.id}"
    try:
        importlib.import_module(_MUJOCO_ENVS_PACKAGE)
    except MISSING_DEPENDENCY_ERRORS:
        subject = f"{removal_message}, which" if is_removed else "the env"
        raise make_missing_package_error(subject, "MuJoCo", "gymnasium[mujoco]") from None
    if is_removed:
        raise InputError(removal_message)
    mujoco = importlib.import_module("mujoco")
    # The default handler writes MUJOCO_LOG.TXT in the working directory.
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_forward_warning)


def _forward_warning(message: str) -> None:
    if "deprecated" not in message:  # these concern Gymnasium's models, which the user cannot fix
        warnings.warn(f"MuJoCo: {message}", stacklevel=1)


def is_mujoco_env(env: gymnasium.Env) -> bool:
    # MuJoCo is an optional dependency, so the class is matched by module name.
    return any(cls.__module__.startswith(_MUJOCO_ENVS_PACKAGE) for cls in type(env.unwrapped).__mro__)


def activate_opengl_context(env: gymnasium.Env) -> None:
    """Make the env's OpenGL context current. Gymnasium would render in the most recently created one."""
    viewer = env.get_wrapper_attr("mujoco_renderer").viewer
    if viewer:
        viewer.make_context_current()


def select_opengl_backend() -> None:
    """Set MUJOCO_GL to the first working backend. If it is already set, only verify that backend.

    Raises:
        InputError: No candidate backend can render.
    """
    requested_backend = os.environ.get("MUJOCO_GL")
    if requested_backend:
        if not _can_render(requested_backend):
            raise InputError(
                f"MuJoCo cannot render with MUJOCO_GL={requested_backend}; unset it, or try one of "
                f"{', '.join(_OPENGL_BACKENDS)}"
            )
        return
    for backend in _OPENGL_BACKENDS:
        if _can_render(backend):
            os.environ["MUJOCO_GL"] = backend
            return
    raise InputError(
        "MuJoCo needs OpenGL to render; provide a display, or install EGL or OSMesa "
        "(on Debian, libegl1 or libosmesa6)"
    )


@functools.cache
def _can_render(backend: str) -> bool:
    """Test the backend in a subprocess, because a failing backend can abort its process."""
    command = [sys.executable, "-c", _RENDER_TEST]
    environment = os.environ | {"MUJOCO_GL": backend}
    with tempfile.TemporaryDirectory() as log_directory:
        return (
            subprocess.run(command, env=environment, cwd=log_directory, capture_output=True).returncode == 0
        )


def get_actuator_names(model: Any) -> list[str] | None:
    """Return each actuator's name, or else its joint's name. Return None if an actuator has neither."""
    names = []
    for index in range(model.nu):
        actuator = model.actuator(index)
        name = actuator.name
        if not name and actuator.trntype == _JOINT_TRANSMISSION:
            name = model.joint(actuator.trnid[0]).name
        names.append(name)
    return names if all(names) else None
