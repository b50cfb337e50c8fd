"""Built-in envs. Importing this package registers the mazes with Gymnasium."""

import gymnasium

for _name in ("GoalSearch", "IMaze", "DoomMaze"):
    # A string entry point defers the import until the env is created.
    gymnasium.register(f"memrl/{_name}-v0", f"{__name__}.gym.export:{_name}Env")
