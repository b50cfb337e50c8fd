"""The Python functions behind `memrl train`, `resume`, `eval` and `config`."""

import dataclasses
import os
import time
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from torch import nn

from memrl.agent import Agent
from memrl.checkpoint import storage
from memrl.configuration.merge import SECTIONS
from memrl.configuration.registry import is_user_code
from memrl.configuration.run_config import LOAD_KEYS, RUN_KEYS, Config
from memrl.errors import InputError
from memrl.inspection import recording
from memrl.inspection.results import Explanation, Inspection, InspectSettings
from memrl.inspection.stores import StoreSummary, summarize_stores
from memrl.settings import can_affect_episodes, parse_settings, select_by_prefix, setting
from memrl.training.evaluation import Evaluation, evaluate_agent
from memrl.training.factory import isolate_torch_state, make_agent
from memrl.training.pose_buffer import PoseBuffer, make_pose_buffer
from memrl.training.run_directory import check_directory_unused, read_summary
from memrl.training.trainer import run_training
from memrl.training.video import parse_video_path, record_video
from memrl.utils.files import expand_user

type Overrides = Mapping[str, Any]
type PathLike = str | os.PathLike[str]


@dataclass
class EvalSettings:
    """The arguments of `evaluate` that `memrl eval` takes as KEY=VALUE."""

    episodes: int = setting(100, "Number of evaluation episodes", low=1)
    seed: int = setting(0, "Seed of the evaluation episodes", low=0)
    video_episodes: int = setting(3, "Number of episodes in the video", low=1)


@dataclass(frozen=True)
class Run:
    """A run directory and its trained agent, as returned by `train`, `resume` and `load`.

    Attributes:
        path: The run directory.
        config: The run's settings, with any overrides applied.
        agent: The agent of the latest checkpoint.
        poses: The poses of the steps in the agent's replay buffer, or None without poses or a buffer.
        env_is_as_trained: False if `load` overrode an env setting that can affect episodes.
    """

    path: Path
    config: Config
    agent: Agent
    poses: PoseBuffer | None
    env_is_as_trained: bool = True

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json, read on each access."""
        return read_summary(self.path)

    def evaluate(
        self,
        episodes: int = 100,
        seed: int | None = None,
        *,
        video: PathLike | None = None,
        video_episodes: int = 3,
    ) -> Evaluation:
        """Evaluate the agent on episodes that training does not use. The agent is not modified.

        Args:
            episodes: Number of episodes.
            seed: Selects the episodes. Defaults to the run's seed.
            video: An .mp4 or .gif file to record to.
            video_episodes: Number of episodes to record, from the first.

        Returns:
            Statistics over the episodes.

        Raises:
            InputError: An argument is invalid.
        """
        seed = self.config.run.seed if seed is None else seed
        settings = parse_settings(
            EvalSettings, {"episodes": episodes, "seed": seed, "video_episodes": video_episodes}
        )
        recorded_episodes = min(settings.episodes, settings.video_episodes)
        video_context = (
            nullcontext() if video is None else record_video(parse_video_path(video), recorded_episodes)
        )
        with video_context as recorder:
            return evaluate_agent(self.agent, self.config, settings.episodes, settings.seed, video=recorder)

    def explain(self, observation: ArrayLike, pose: ArrayLike | None = None) -> Explanation:
        """Report what the agent retrieves for an observation, and its highest-valued action.

        Args:
            observation: One observation, which an agent with working memory treats as the first of an
                episode. Or an episode's observations so far, shape [T, *observation_shape], of which the
                last is explained.
            pose: The matching pose, shape [3] or [T, 3], for an agent that uses poses.

        Returns:
            The agent's reads and action at that observation.

        Raises:
            InputError: `observation` or `pose` does not match the env's spec.
        """
        recorded = recording.record_observations(self, observation, pose)
        return Explanation.from_recording(self, recorded, len(recorded.recorded_steps) - 1)

    def inspect(self, episodes: int = 3, steps: int = 1000, seed: int | None = None) -> Inspection:
        """Run evaluation episodes and record the memory reads behind each action.

        Args:
            episodes: Maximum number of episodes.
            steps: Maximum number of steps, summed over the episodes.
            seed: Selects the episodes. Defaults to the run's seed.

        Returns:
            The recorded episodes. Their `save` method writes the HTML report.

        Raises:
            InputError: An argument is invalid.
        """
        settings = parse_settings(InspectSettings, {"episodes": episodes, "steps": steps, "seed": seed})
        seed = self.config.run.seed if settings.seed is None else settings.seed
        return Inspection(self, recording.record_episodes(self, settings.episodes, settings.steps, seed))

    def stores(self) -> list[StoreSummary]:
        """Return the size, age and usage of each of the agent's stores."""
        return summarize_stores(self)


def config(
    agent: str | type | None = None,
    env: str | type | None = None,
    overrides: Overrides | None = None,
    /,
    **settings: Any,
) -> Config:
    """Resolve the settings that `train` would use, without training.

    Args:
        agent: A registered name, `module:Class`, `file.py:Class` or a class. None if `config=` names it.
        env: The env, in the same forms.
        overrides: Settings by dotted key, such as `{"agent.batch": 64}`.
        **settings: Settings without a dot, such as `steps=20_000` or `config="my.yaml"`.

    Returns:
        The validated settings, as the attributes `run`, `agent` and `env`.

    Raises:
        InputError: A name, key or value is invalid.
    """
    return Config.from_overrides(agent, env, _merge_overrides(overrides, settings))


def train(
    agent: str | type | None = None,
    env: str | type | None = None,
    overrides: Overrides | None = None,
    *,
    out: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent in a new run directory, then evaluate it.

    For example, `train("nec", "gym", {"env.id": "Acrobot-v1"}, steps=20_000, seed=1)`.

    Args:
        agent: A registered name, `module:Class`, `file.py:Class` or a class. None if `config=` names it.
        env: The env, in the same forms.
        overrides: Settings by dotted key, such as `{"agent.batch": 64}`.
        out: The run directory, which must be absent or empty. Defaults to a new one under `runs/`.
        quiet: Whether to suppress progress output.
        **settings: Settings without a dot, such as `steps=20_000` or `config="my.yaml"`.

    Returns:
        The finished run.

    Raises:
        InputError: A name, key or value is invalid, or `out` is in use.
        EnvError: A simulator failed repeatedly.
        FloatingPointError: Training diverged.
        Stopped: SIGINT or SIGTERM arrived. A checkpoint was saved first.
    """
    run_config = config(agent, env, overrides, **settings)
    path = _choose_run_directory(run_config) if out is None else _parse_run_path(out)
    check_directory_unused(path)
    trained_agent, poses = run_training(run_config, path, resume=False, quiet=quiet)
    return Run(path, run_config, trained_agent, poses)


def resume(
    run: PathLike,
    overrides: Overrides | None = None,
    *,
    trust: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Continue training from the latest valid checkpoint.

    Args:
        run: The run directory.
        overrides: Resumable settings by dotted key, or the new location of the run's user code.
        trust: Whether to execute the user code that the run's config names.
        quiet: Whether to suppress progress output.
        **settings: Settings without a dot, except `seed`. `steps` is the new total.

    Returns:
        The finished run.

    Raises:
        InputError: `run` is not a run directory or names untrusted code, or a setting is not resumable.
        EnvError: A simulator failed repeatedly.
        FloatingPointError: Training diverged.
        Stopped: SIGINT or SIGTERM arrived. A checkpoint was saved first.
    """
    path = _parse_run_path(run)
    overrides = _merge_overrides(overrides, settings)
    code_locations = {key: value for key, value in overrides.items() if _is_code_location(key, value)}
    saved_config = Config.from_run_directory(path, code_locations, trust)
    saved_config.check_resumable([key for key in overrides if key not in code_locations])
    run_config = Config.from_run_directory(path, overrides, trust)
    trained_agent, poses = run_training(run_config, path, resume=True, quiet=quiet)
    return Run(path, run_config, trained_agent, poses)


def load(run: PathLike, overrides: Overrides | None = None, *, trust: bool = False, **settings: Any) -> Run:
    """Load the latest valid checkpoint of a run. The run directory is not modified.

    Args:
        run: The run directory.
        overrides: Agent and env settings that are not structural, by dotted key, or the new location of the
            run's user code.
        trust: Whether to execute the user code that the run's config names.
        **settings: `device`, which defaults to "auto", and `threads`.

    Returns:
        The run, with the agent's modules in eval mode.

    Raises:
        InputError: `run` has no checkpoint or names untrusted code, or a setting is fixed by training.
    """
    return load_run(run, _merge_overrides(overrides, settings), trust)


def evaluate(
    run: Run | PathLike,
    overrides: Overrides | None = None,
    *,
    episodes: int = 100,
    seed: int | None = None,
    video: PathLike | None = None,
    video_episodes: int = 3,
    trust: bool = False,
    **settings: Any,
) -> Evaluation:
    """Load a run and evaluate its agent.

    Args:
        run: A run directory or a `Run`. With any override, a `Run` is reloaded from its directory.
        overrides: Settings by dotted key, as for `load`.
        episodes: Number of episodes.
        seed: Selects the episodes. Defaults to the run's seed.
        video: An .mp4 or .gif file to record to.
        video_episodes: Number of episodes to record, from the first.
        trust: Whether to execute the user code that the run's config names.
        **settings: `device` and `threads`.

    Returns:
        Statistics over the episodes.

    Raises:
        InputError: An argument is invalid, or `load` fails.
    """
    if video is not None:
        parse_video_path(video)  # before loading, which can be slow
    overrides = _merge_overrides(overrides, settings)
    eval_keys = list(vars(EvalSettings()))
    if not isinstance(run, Run):
        run = load_run(run, overrides, trust, eval_keys)
    elif overrides:
        is_code_imported = bool(run.config.find_user_code())
        run = load_run(run.path, overrides, trust or is_code_imported, eval_keys)
    return run.evaluate(episodes, seed, video=video, video_episodes=video_episodes)


def load_run(run: PathLike, overrides: Overrides, trust: bool, command_keys: Collection[str] = ()) -> Run:
    """Implement `load` for a command that also takes `command_keys`, which are suggested for a typo."""
    for key in overrides:
        if key in RUN_KEYS and key not in LOAD_KEYS:
            raise InputError(
                f"{key} does not apply to a trained run; use device, threads, agent.KEY or env.KEY"
            )
    overrides = {"device": "auto", **overrides}  # the run may come from another machine
    path = _parse_run_path(run)
    run_config = Config.from_run_directory(path, overrides, trust, [*command_keys, *LOAD_KEYS])
    checkpoint = storage.load_latest_checkpoint(path)
    if not checkpoint:
        raise InputError(f"{path} has no checkpoint yet")

    with (
        run_config.env_class(dataclasses.replace(run_config.env, count=1)) as env,
        isolate_torch_state(run_config, seed=0),
    ):
        checkpoint.check_env(env.spec)
        agent = make_agent(run_config, env.spec)
        # A member that the constructor copies from an overridden setting must not be restored from the
        # checkpoint. Such members are found by comparison with an agent built from the saved settings.
        user_code = run_config.find_user_code()
        non_agent_overrides = {
            key: value for key, value in overrides.items() if key in user_code or not key.startswith("agent.")
        }
        saved_config = Config.from_run_directory(path, non_agent_overrides, trust)
        baseline_agent = (
            make_agent(saved_config, env.spec) if saved_config.agent != run_config.agent else None
        )
        checkpoint.restore("agent", agent, agent.context.device, baseline_agent)
    for module in agent.find_members(nn.Module).values():
        module.eval()

    poses = make_pose_buffer(agent)
    if poses is not None:
        poses = checkpoint.restore("poses", poses)
    env_names = select_by_prefix("env", overrides)
    is_env_changed = any(can_affect_episodes(type(run_config.env), name) for name in env_names)
    return Run(path, run_config, agent, poses, env_is_as_trained=not is_env_changed)


def _merge_overrides(overrides: Overrides | None, settings: Overrides) -> dict[str, Any]:
    return {**(overrides or {}), **settings}


def _is_code_location(key: str, value: Any) -> bool:
    """Return whether an override gives the current location of a user-defined agent, env or component."""
    return key in SECTIONS or (key.startswith("agent.") and is_user_code(str(value)))


def _parse_run_path(run: PathLike) -> Path:
    if not os.fspath(run):
        raise InputError("the run directory name is empty")
    return expand_user(run)


def _choose_run_directory(run_config: Config) -> Path:
    agent_name = run_config.agent_name.rpartition(":")[2]
    env_name = run_config.env_name.rpartition(":")[2]
    stem = f"{agent_name}-{env_name}-{time.strftime('%Y%m%d-%H%M%S')}-seed{run_config.run.seed}"
    path = Path("runs", stem)
    suffix = 1
    while path.exists():
        suffix += 1
        path = Path("runs", f"{stem}-{suffix}")
    return path
