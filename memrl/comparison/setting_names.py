"""The names of the envs and the optional settings that `compare` treats specially.

These cannot be declared on the classes: `compare` must not import a run's classes, and the names also apply
to user-defined and uninstalled ones. tests/comparison/test_setting_names.py checks that each still exists.
"""

ATARI_ENV = "atari"  # its scores are human-normalized
GYM_ENV = "gym"  # labeled by its task alone, as in `CartPole-v1`

# Runs that differ only in these settings and in `seed` form one group.
IGNORED_KEYS = (
    "format",
    "device",
    "threads",
    "env.threads",
    "eval_every",
    "eval_episodes",
    "log_every",
    "checkpoint_seconds",
)

# Env settings whose value names the task.
TASK_NAME_KEYS = ("env.game", "env.id", "env.scenario", "env.task")

# Env settings that presets choose per agent. They change the preprocessing or the training procedure, and
# not the task, so they count as settings of the agent.
AGENT_SPECIFIC_ENV_KEYS = (
    "env.count",
    "env.curriculum",
    "env.smallest",
    "env.stack",
    "env.width",
    "env.height",
    "env.grey",
    "env.max_side",
    "env.max_items",
)

ENV_COUNT_KEY = "env.count"
MEMORY_KEY = "agent.memory"
NAMED_MEMORIES_KEY = "agent.memories"  # maps a user-chosen name to each additional working memory

# If all of these are nonzero, evaluation replays the best training episodes.
EVAL_TRAJECTORY_FOLLOWING_KEYS = ("agent.routes", "agent.eval_retrace")

ATARI_GAME_KEY = "env.game"
ATARI_STICKY_KEY = "env.sticky"
ATARI_100K_PROTOCOL = {"env.frame_skip": 4, "env.noops": 30, "env.max_frames": 108_000}
