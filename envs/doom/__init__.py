"""ViZDoom envs: `Doom` runs scenarios, and `DoomMaze` runs procedurally generated mazes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .env import Doom, DoomSettings
    from .maze.env import DoomMaze, DoomMazeSettings

__all__ = ["Doom", "DoomMaze", "DoomMazeSettings", "DoomSettings"]


def __getattr__(name: str) -> Any:
    # Imported lazily, because `memrl list` imports this package and must not load ViZDoom.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = ".maze.env" if name.startswith("DoomMaze") else ".env"
    return getattr(importlib.import_module(module_name, __name__), name)
