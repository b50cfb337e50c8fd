"""Finds run directories, and loads their settings, summaries and CSV logs."""

import csv
import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from memrl.comparison.setting_names import ENV_COUNT_KEY, IGNORED_KEYS, MEMORY_KEY, NAMED_MEMORIES_KEY
from memrl.configuration.yaml_io import read_settings_file
from memrl.errors import InputError
from memrl.training.run_directory import read_summary

_RUN_FILE_NAMES = {"config.yaml", "episodes.csv", "evaluations.csv", "summary.json", "metrics.jsonl"}
_RUN_SUBDIRECTORY_NAMES = {"checkpoints", "tensorboard"}
_POLICY_ROLES = ["train", "actor"]  # episodes whose returns measure the agent's policy
_AUXILIARY_ROLES = ["explorer", "trial"]  # episodes that are truncated early
_NUMERIC_EPISODE_COLUMNS = ("step", "seconds", "return", "failures")
_EPISODE_DTYPE = np.dtype([(name, float) for name in _NUMERIC_EPISODE_COLUMNS] + [("role", "U8")])
_EVALUATION_COLUMNS = ("episodes", "return_mean", "return_std", "success_rate", "failures", "length_mean")
_CORRUPT_FILE_ERRORS = (
    ArithmeticError,
    AttributeError,
    csv.Error,
    InputError,
    LookupError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
)
_MAX_TOTALS_ROWS = 5000  # enough for a curve, and hundreds of long runs still fit in memory
_SCORED_FROM_FRACTION = (
    0.9  # without a final evaluation, episodes after this fraction of the steps are scored
)


@dataclass(frozen=True)
class RunResult:
    """A run's performance at one step.

    Attributes:
        steps: The training step.
        seconds: Training time up to `steps`.
        failures: Training failures up to `steps`.
        score: The mean return.
        success: The success rate, or None if the env does not report success.
        evaluation: All metrics of the evaluation, or None if `score` comes from training episodes.
    """

    steps: int
    seconds: float
    failures: int
    score: float
    success: float | None = None
    evaluation: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not math.isfinite(self.seconds + self.score + (self.success or 0)):
            raise ValueError(
                f"expected finite values, got seconds={self.seconds}, score={self.score}, "
                f"success={self.success}"
            )


@dataclass(frozen=True, eq=False)
class CumulativeTotals:
    """Cumulative sums over the training episodes, from step 0 to the last step. Each array has shape [rows].

    `returns` and `episodes` count only the episodes of the agent's policy, and `failures` counts all.
    """

    steps: np.ndarray
    seconds: np.ndarray
    failures: np.ndarray
    returns: np.ndarray
    episodes: np.ndarray

    def find_rows(self, steps: np.ndarray | int) -> np.ndarray:
        """Return the index of the last row at or before each step."""
        return np.searchsorted(self.steps, steps, side="right") - 1

    def downsample_rows(self, max_rows: int) -> Self:
        """Return at most `max_rows` evenly spaced rows, including the first and the last."""
        row_count = len(self.steps)
        rows = np.linspace(0, row_count - 1, min(row_count, max_rows)).round().astype(int)
        return type(self)(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True, eq=False)
class RunRecord:
    """The data loaded from one run directory.

    Attributes:
        path: The run directory.
        seed: The run's seed.
        settings: The other settings that can affect results, with keys as on the command line.
        steps: The steps trained so far.
        result: The final result, or None if there is neither a final evaluation nor a complete episode.
        evaluations: The periodic evaluations, in step order.
        totals: Cumulative sums over the training episodes.
    """

    path: Path
    seed: int
    settings: dict[str, Any]
    steps: int
    result: RunResult | None
    evaluations: list[RunResult]
    totals: CumulativeTotals

    @property
    def is_finished(self) -> bool:
        return self.steps >= self.settings["steps"]

    @property
    def has_final_evaluation(self) -> bool:
        return bool(self.result and self.result.evaluation)

    @property
    def all_evaluations(self) -> list[RunResult]:
        """The periodic and final evaluations. The final one replaces a periodic one at the same step."""
        results = (*self.evaluations, self.result)
        return list({result.steps: result for result in results if result and result.evaluation}.values())

    def truncate_at(self, step: int) -> Self | None:
        """Return the run as if it had ended at `step`, or None if it has no evaluation there."""
        for result in self.all_evaluations:
            # The envs step together, so an evaluation overshoots its step by less than `env.count`.
            if 0 <= result.steps - step < self.settings.get(ENV_COUNT_KEY, 1):
                return dataclasses.replace(
                    self,
                    settings=self.settings | {"steps": step},
                    steps=result.steps,
                    result=result,
                    evaluations=[earlier for earlier in self.evaluations if earlier.steps <= result.steps],
                )
        return None


def find_run_directories(root: Path) -> list[Path]:
    """Return the run directories under `root` at any depth, including `root` itself.

    Raises:
        InputError: `root` is not a readable directory, or contains no run.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a directory; expected a run directory or a directory of runs")

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    run_directories = []
    visited = set()
    for parent, subdirectories, file_names in os.walk(root, onerror=raise_input_error, followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited:
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        # Two files suffice, so that an incomplete run is reported. One may be another program's config.yaml.
        if len(_RUN_FILE_NAMES.intersection(file_names)) >= 2:
            run_directories.append(Path(parent))
            subdirectories[:] = set(subdirectories) - _RUN_SUBDIRECTORY_NAMES
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
    if not run_directories:
        raise InputError(f"{root} contains no run directory")
    return run_directories


def load_run_record(run_directory: Path) -> RunRecord:
    """Load a run directory without importing any code that it names.

    Raises:
        InputError: A file is missing or corrupt. The message is a clause to insert into a note.
    """
    with _translate_read_errors(run_directory / "config.yaml") as file:
        settings = _flatten_settings(read_settings_file(file))
        seed = int(settings.pop("seed"))
        settings["steps"] = int(settings["steps"])
    if not (run_directory / "summary.json").exists():
        raise InputError("unfinished, with no summary.json yet")
    with _translate_read_errors(run_directory / "summary.json"):
        summary = read_summary(run_directory)
        unscored = RunResult(int(summary["steps"]), float(summary["seconds"]), int(summary["failures"]), 0)
        result = _score_evaluation(unscored, summary["evaluation"]) if summary.get("evaluation") else None
        episode_count = int(summary["episodes"])
    with _translate_read_errors(run_directory / "episodes.csv") as file:
        episodes = _read_episodes(file, episode_count)
        totals = _accumulate_totals(episodes, unscored)
        result = result or _score_training_episodes(file, episodes, unscored)
    with _translate_read_errors(run_directory / "evaluations.csv") as file:
        evaluations = _read_evaluations(file, totals)
    totals = totals.downsample_rows(_MAX_TOTALS_ROWS)
    return RunRecord(run_directory, seed, settings, unscored.steps, result, evaluations, totals)


@contextmanager
def _translate_read_errors(file: Path) -> Iterator[Path]:
    try:
        yield file
    except _CORRUPT_FILE_ERRORS as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", error)
        raise InputError(f"{file.name} is corrupt ({' '.join(str(reason).split())})") from error


def _flatten_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Flatten a config to the keys of the command line, and drop those that do not affect results.

    Components are expanded, as in `agent.memory=lstm agent.memory.size=4`. Any other mapping is one value.
    """
    settings = dict(config)
    settings.update(_iterate_component_settings("agent", config["agent"]))
    settings["env"] = str(config["env"]["name"])
    settings.update({f"env.{name}": value for name, value in config["env"].items() if name != "name"})
    # A JSON round trip makes every key a string and every value serializable.
    settings = json.loads(json.dumps(settings, default=str))
    return {key: value for key, value in settings.items() if key not in IGNORED_KEYS}


def _iterate_component_settings(prefix: str, component: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield prefix, str(component["name"])
    settings = {f"{prefix}.{name}": value for name, value in component.items() if name != "name"}
    has_working_memory = isinstance(settings.get(MEMORY_KEY), dict)
    for key, value in settings.items():
        if key == NAMED_MEMORIES_KEY and has_working_memory and isinstance(value, dict):
            yield key, "+".join(value) or "none"
            for name, memory in value.items():
                yield from _iterate_component_settings(f"{key}.{name}", memory)
        elif isinstance(value, dict) and "name" in value:
            yield from _iterate_component_settings(key, value)
        else:
            yield key, value


def _iterate_csv_lines(file: Path) -> Iterator[str]:
    """Yield the non-empty lines, converting a spreadsheet's semicolons and decimal commas to standard CSV."""
    with file.open(encoding="utf-8-sig") as stream:
        lines = (line for line in stream if line.strip(',; \t\n"'))
        header = next(lines, "")
        for line in itertools.chain([header], lines):
            if ";" not in header:
                yield line
            elif "." in line and "," in line:
                raise ValueError(f"{line.strip()} seems to have thousands separators; save it without them")
            else:
                yield line.replace(",", ".").replace(";", ",")


def _read_episodes(file: Path, episode_count: int) -> np.ndarray:
    """Read the first `episode_count` rows. Later rows postdate the summary, and the last may be partial."""
    lines = _iterate_csv_lines(file)
    column_by_name = {name: column for column, name in enumerate(next(csv.reader(lines)))}
    columns = [column_by_name[name] for name in _EPISODE_DTYPE.names or ()]
    first_line = next(lines, None) if episode_count else None
    if first_line is None:  # `np.loadtxt` warns about empty input
        episodes = np.empty(0, _EPISODE_DTYPE)
    else:
        rows = itertools.islice(itertools.chain([first_line], lines), episode_count)
        episodes = np.loadtxt(
            rows, _EPISODE_DTYPE, comments=None, delimiter=",", usecols=columns, quotechar='"', ndmin=1
        )
    if len(episodes) < episode_count:
        raise ValueError(f"expected {episode_count:,} episodes, found {len(episodes):,}")
    for name in _NUMERIC_EPISODE_COLUMNS:
        if not np.isfinite(episodes[name]).all():
            raise ValueError(f"column {name!r} has a non-finite value")
    return episodes


def _accumulate_totals(episodes: np.ndarray, final: RunResult) -> CumulativeTotals:
    episodes = episodes[np.argsort(episodes["step"], kind="stable")]
    is_policy_episode = _is_policy_episode(episodes)
    policy_returns = np.where(is_policy_episode, episodes["return"], 0.0)
    return CumulativeTotals(
        steps=np.r_[0, episodes["step"], final.steps],
        seconds=np.r_[0, episodes["seconds"], final.seconds],
        failures=np.r_[0, episodes["failures"].cumsum(), final.failures],
        returns=np.r_[0, policy_returns, 0].cumsum(),
        episodes=np.r_[0, is_policy_episode, 0].cumsum(),
    )


def _is_policy_episode(episodes: np.ndarray) -> np.ndarray:
    mask = np.isin(episodes["role"], _POLICY_ROLES)
    # A user's agent may use only custom roles.
    return mask if mask.any() else ~np.isin(episodes["role"], _AUXILIARY_ROLES)


def _score_evaluation(unscored: RunResult, evaluation: dict[str, Any]) -> RunResult:
    success_rate = evaluation.get("success_rate")
    if evaluation["return_mean"] is None:
        raise KeyError("return_mean")
    return dataclasses.replace(
        unscored,
        score=float(evaluation["return_mean"]),
        success=None if success_rate is None else float(success_rate),
        evaluation=evaluation,
    )


def _score_training_episodes(file: Path, episodes: np.ndarray, unscored: RunResult) -> RunResult | None:
    """Score the policy's episodes that ended in the last tenth of the steps, or else the latest ones."""
    is_policy_episode = _is_policy_episode(episodes)
    if not is_policy_episode.any():
        return None
    first_scored_step = min(_SCORED_FROM_FRACTION * unscored.steps, episodes["step"][is_policy_episode].max())
    is_scored = is_policy_episode & (episodes["step"] >= first_scored_step)
    lines = _iterate_csv_lines(file)
    header = next(lines)
    # The success column is not in `episodes`, because its cells may be empty.
    successes = [row["success"] for row in csv.DictReader([header, *itertools.compress(lines, is_scored)])]
    success_rate = float(np.array(successes, float).mean()) if all(successes) else None
    score = float(episodes["return"][is_scored].mean())
    return dataclasses.replace(unscored, score=score, success=success_rate)


def _read_evaluations(file: Path, totals: CumulativeTotals) -> list[RunResult]:
    if not file.exists():
        return []
    results = []
    for row in sorted(csv.DictReader(_iterate_csv_lines(file)), key=lambda row: float(row["step"])):
        step = int(float(row["step"]))
        if step > totals.steps[-1]:  # written after the summary
            continue
        if None in row or None in row.values():
            raise ValueError(f"the row of step {step} and the header have different column counts")
        metrics = {name: float(row[name]) if row.get(name) else None for name in _EVALUATION_COLUMNS}
        failures = int(totals.failures[totals.find_rows(step)])
        results.append(_score_evaluation(RunResult(step, float(row["seconds"]), failures, score=0), metrics))
    return results
