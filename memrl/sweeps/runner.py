"""`memrl.sweep`: validates the trials, finds those that are unfinished, and trains them."""

import os
import sys
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memrl.configuration.merge import flatten_config
from memrl.errors import InputError
from memrl.settings import parse_settings
from memrl.sweeps.ray_connection import connect_to_ray
from memrl.sweeps.results import Sweep, SweptRun
from memrl.sweeps.run_directories import assign_run_directories, find_existing_runs, is_run_finished
from memrl.training.run_directory import acquire_file_lock
from memrl.utils.files import expand_user
from memrl.utils.signals import defer_signals

# These modules import torch, so at run time they are imported inside the functions.
if TYPE_CHECKING:
    from memrl.sweeps.executor import Executor, LogFunction
    from memrl.sweeps.resources import ResourceLimits
    from memrl.sweeps.trials import Trial

_POLL_SECONDS = 0.1
_MAX_LISTED_RUNS = 3


def sweep(
    agent: Any = None,
    env: Any = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str],
    ray: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Sweep:
    """Train every combination of the given settings, in parallel.

    For example, `sweep(["dqn", "nec"], "gym", seed=range(3), out="runs/first")`. A list, tuple or range is
    swept, and a string is parsed as on the command line. Finished runs in `out` are skipped, and unfinished
    ones are resumed.

    Args:
        agent: One or more agent names or classes. May be None if a `config` file names the agent.
        env: One or more env names or classes. May be None if a `config` file names the env.
        overrides: Settings by dotted key, such as `{"agent.discount": [0.9, 0.99]}`.
        out: The sweep directory. Each run gets a subdirectory.
        ray: `HOST:PORT` of a Ray head node, or None to train on this machine.
        quiet: Suppress the progress messages on stderr.
        **settings: More settings, which take precedence over `overrides`. `jobs` is the number of concurrent
            runs, and `cpus` and `gpus` are the resources reserved per run.

    Returns:
        All the runs. A failed run does not raise, and is listed in `Sweep.failed`.

    Raises:
        InputError: A combination is invalid, or `out` or the cluster is unusable. No run has started.
        KeyboardInterrupt: SIGINT or SIGTERM arrived. The active runs have saved checkpoints.
    """
    from memrl.sweeps.resources import ResourceLimits
    from memrl.sweeps.trials import resolve_trials

    def log(message: str) -> None:
        if not quiet:
            print(message, file=sys.stderr, flush=True)

    grid = {key: value for key, value in (("agent", agent), ("env", env)) if value}
    grid |= flatten_config(overrides or {}) | settings
    limit_values: dict[str, Any] = {key: grid.pop(key) for key in ("jobs", "cpus", "gpus") if key in grid}
    limits = parse_settings(ResourceLimits, limit_values)
    directory = _parse_sweep_directory(out)
    trials = resolve_trials(grid)
    with _open_executor(ray, limits, log) as executor:
        executor.prepare_trials(trials)
        with acquire_file_lock(directory / ".sweep.lock", f"another sweep is running in {directory}"):
            existing_runs = find_existing_runs(directory)
            runs = dict(zip(assign_run_directories(trials, directory, existing_runs), trials, strict=True))
            pending_runs = _filter_unfinished(runs)
            _log_plan(directory, runs, pending_runs, existing_runs, log)
            if pending_runs:
                executor.check_workers(directory)
            errors = _train_runs(pending_runs, executor, log)
    results = [
        SweptRun(path, trial.swept_overrides, errors.get(path), skipped=path not in pending_runs)
        for path, trial in runs.items()
    ]
    return Sweep(directory, results)


def _parse_sweep_directory(out: str | os.PathLike[str]) -> Path:
    if not os.fspath(out):
        raise InputError("out=DIR is required: the directory for the sweep's runs")
    directory = expand_user(out)
    if (directory / "config.yaml").exists() and (directory / "episodes.csv").exists():
        raise InputError(f"out={directory} is a run directory; expected a directory to create runs in")
    return directory


@contextmanager
def _open_executor(ray_address: str | None, limits: ResourceLimits, log: LogFunction) -> Iterator[Executor]:
    from memrl.sweeps.executor import LocalExecutor

    if ray_address is None:
        yield LocalExecutor(limits, log)
        return
    with connect_to_ray(ray_address):
        from memrl.sweeps.ray_executor import RayExecutor

        yield RayExecutor(limits, log)


def _filter_unfinished(runs: Mapping[Path, Trial]) -> dict[Path, Trial]:
    return {path: trial for path, trial in runs.items() if not is_run_finished(path, trial.settings)}


def _log_plan(
    directory: Path,
    runs: Collection[Path],
    pending_runs: Collection[Path],
    existing_runs: Collection[Path],
    log: LogFunction,
) -> None:
    finished_count = len(runs) - len(pending_runs)
    resume_count = sum(path in existing_runs for path in pending_runs)
    new_count = len(pending_runs) - resume_count
    log(
        f"{len(runs)} runs in {directory}: "
        f"{finished_count} finished, {resume_count} to resume, {new_count} new"
    )
    other_names = sorted(path.name for path in existing_runs if path not in runs)
    if other_names:
        listed_names = ", ".join(other_names[:_MAX_LISTED_RUNS])
        log(f"Ignoring runs with other settings: {listed_names} ({len(other_names)} in all)")


def _train_runs(runs: Mapping[Path, Trial], executor: Executor, log: LogFunction) -> dict[Path, str | None]:
    """Train the runs, and return the error message, or None, of each."""
    queue = deque(runs)
    errors: dict[Path, str | None] = {}
    with defer_signals() as signals, closing(executor):
        while len(errors) < len(runs) and not signals:
            while queue and not signals and executor.try_start(queue[0], runs[queue[0]]):
                queue.popleft()
            time.sleep(_POLL_SECONDS)
            for path, error in executor.poll_completed_runs().items():
                if is_run_finished(path, runs[path].settings):
                    errors[path] = None
                else:
                    errors[path] = error or "the worker exited before the last step"
                if not signals:  # a signal also stops the workers, which is not a failure
                    outcome = SweptRun(path, {}, errors[path]).format_outcome()
                    log(f"[{len(errors)}/{len(runs)}] {path.name}: {outcome}")
    if signals:
        unfinished_count = len(_filter_unfinished(runs))
        log(f"Stopped and saved, with {unfinished_count} runs unfinished. The same command resumes them.")
        raise KeyboardInterrupt
    return errors
