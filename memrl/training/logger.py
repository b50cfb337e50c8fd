"""The run directory's logs: episodes, evaluations, metrics, TensorBoard events and the summary."""

import csv
import dataclasses
import functools
import io
import json
import math
import os
import platform
from collections import deque
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import fmean
from typing import Any

from memrl.checkpoint.storage import translate_write_errors
from memrl.training import tensorboard
from memrl.training.env_runner import Episode
from memrl.training.evaluation import Evaluation
from memrl.training.run_directory import read_summary
from memrl.utils.files import atomic_write_text

_HEADERS = {
    "episodes.csv": ["step", "seconds", "return", "length", "success", "failures", "role"],
    "evaluations.csv": ["step", "seconds", *(field.name for field in dataclasses.fields(Evaluation))],
    "metrics.jsonl": [],
}
_PACKAGES = [
    "memrl",
    "torch",
    "numpy",
    "faiss-cpu",
    "faiss-gpu",
    "gymnasium",
    "ale-py",
    "vizdoom",
    "hydra-core",
]
_EPISODE_WINDOW = 100  # episodes in the running means of return and success


class RunLogger:
    """Appends to a run's logs.

    Args:
        run_directory: The directory of the logs.
        steps: The step at which training starts or resumes.
        has_success: The env defines success.
        state: The `state_dict` in the checkpoint, to which the logs are truncated. None for a new run.
    """

    def __init__(
        self, run_directory: Path, steps: int, has_success: bool, state: dict[str, Any] | None
    ) -> None:
        self.run_directory = run_directory
        self.has_success = has_success
        self.episode_count = 0
        self.failure_count = 0
        self.last_evaluation_step = 0
        self._recent_episodes: deque[list[float]] = deque(maxlen=_EPISODE_WINDOW)  # return and success
        self._metric_totals: dict[str, tuple[float, int]] = {}  # sum and count since the last row
        if state:
            self.episode_count = state["episode_count"]
            self.failure_count = state["failure_count"]
            self.last_evaluation_step = state["last_evaluation_step"]
            self._recent_episodes.extend(state["recent_episodes"])
            self._metric_totals = state["metric_totals"]

        self._event_file_name = tensorboard.make_event_file_name(steps)
        (run_directory / self._event_file_name).parent.mkdir(exist_ok=True)
        file_sizes = state["file_sizes"] if state else {}
        for name in self._list_file_names():
            _truncate_file(run_directory / name, file_sizes.get(name, 0))
        self._files = {name: (run_directory / name).open("ab") for name in (*_HEADERS, self._event_file_name)}
        for name, header in _HEADERS.items():
            if header and not self._files[name].tell():
                self._append_csv_row(name, header)
        self._append_bytes(self._event_file_name, tensorboard.encode_session_start(steps))

    def log_episode(self, steps: int, seconds: float, episode: Episode, role: str) -> None:
        self.episode_count += 1
        self._recent_episodes.append([episode.score, episode.success])
        success = int(episode.success) if self.has_success else ""
        row = [
            steps,
            f"{seconds:.2f}",
            f"{episode.score:.10g}",
            episode.length,
            success,
            episode.failures,
            role,
        ]
        self._append_csv_row("episodes.csv", row)

    def compute_running_means(self) -> dict[str, float]:
        """Return the mean return and success of the latest episodes, or nothing before the first."""
        if not self._recent_episodes:
            return {}
        returns, successes = zip(*self._recent_episodes, strict=True)
        return {"return": fmean(returns)} | ({"success": fmean(successes)} if self.has_success else {})

    def accumulate_metrics(self, metrics: dict[str, float] | None) -> None:
        """Add the result of `Agent.learn` to the means of the next `log_metrics`.

        Raises:
            FloatingPointError: A metric is NaN or infinite.
        """
        for name, metric in (metrics or {}).items():
            value = float(metric)
            if not math.isfinite(value):
                raise FloatingPointError(f"the agent's {name} is {value}")
            total, count = self._metric_totals.get(name, (0.0, 0))
            self._metric_totals[name] = total + value, count + 1

    def log_metrics(self, steps: int, seconds: float, metrics: dict[str, float]) -> None:
        """Write `metrics`, the running means and the means of the accumulated metrics as one row."""
        row = self.compute_running_means() | {"failures": self.failure_count} | metrics
        row |= {name: total / count for name, (total, count) in self._metric_totals.items()}
        self._metric_totals.clear()
        line = json.dumps({"step": steps, "seconds": round(seconds, 2), **row})
        self._append_bytes("metrics.jsonl", f"{line}\n".encode())
        scalars = {name if "/" in name else f"train/{name}": value for name, value in row.items()}
        self._append_bytes(self._event_file_name, tensorboard.encode_scalars(steps, scalars))

    def log_evaluation(self, steps: int, seconds: float, evaluation: Evaluation) -> None:
        self.last_evaluation_step = steps
        self._append_csv_row("evaluations.csv", [steps, f"{seconds:.2f}", *dataclasses.astuple(evaluation)])
        scalars = {f"eval/{name}": value for name, value in vars(evaluation).items() if value is not None}
        self._append_bytes(self._event_file_name, tensorboard.encode_scalars(steps, scalars))

    def write_summary(self, steps: int, seconds: float, evaluation: Evaluation | None) -> None:
        summary = {
            "steps": steps,
            "seconds": round(seconds, 2),
            "episodes": self.episode_count,
            "failures": self.failure_count,
            "evaluation": dataclasses.asdict(evaluation) if evaluation else None,
            "versions": _get_package_versions(),
        }
        with translate_write_errors(self.run_directory):
            atomic_write_text(self.run_directory / "summary.json", json.dumps(summary, indent=2) + "\n")

    def read_final_evaluation(self, steps: int) -> Evaluation | None:
        """Return the evaluation in summary.json, if it was made at `steps`."""
        with suppress(FileNotFoundError, ValueError):  # the checkpoint has the rest of a lost summary
            summary = read_summary(self.run_directory)
            if summary["steps"] == steps and summary["evaluation"]:
                return Evaluation(**summary["evaluation"])
        return None

    def flush_to_disk(self) -> None:
        for file in self._files.values():
            os.fsync(file.fileno())

    def state_dict(self) -> dict[str, Any]:
        return {
            "file_sizes": {
                name: (self.run_directory / name).stat().st_size for name in self._list_file_names()
            },
            "episode_count": self.episode_count,
            "failure_count": self.failure_count,
            "last_evaluation_step": self.last_evaluation_step,
            "recent_episodes": list(self._recent_episodes),
            "metric_totals": self._metric_totals,
        }

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):  # closing retries a failed write, which has already been reported
                file.close()

    def _list_file_names(self) -> list[str]:
        event_files = self.run_directory.glob(tensorboard.EVENT_FILE_PATTERN)
        return [*(file.relative_to(self.run_directory).as_posix() for file in event_files), *_HEADERS]

    def _append_bytes(self, file_name: str, data: bytes) -> None:
        with translate_write_errors(self.run_directory):
            self._files[file_name].write(data)
            self._files[file_name].flush()

    def _append_csv_row(self, file_name: str, cells: list[Any]) -> None:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(cells)
        self._append_bytes(file_name, line.getvalue().encode())


def _truncate_file(file: Path, size: int) -> None:
    if not size:
        file.unlink(missing_ok=True)
    elif file.exists() and file.stat().st_size > size:
        os.truncate(file, size)


@functools.cache
def _get_package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):  # only one FAISS build is installed
            versions[package] = version(package)
    return versions
