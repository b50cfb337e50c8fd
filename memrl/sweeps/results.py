"""The result of `memrl.sweep`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memrl.sweeps.job import get_log_path
from memrl.sweeps.run_directories import try_read_summary


@dataclass(frozen=True)
class SweptRun:
    """One run of a sweep.

    Attributes:
        path: The run directory.
        settings: This run's value of each swept key, as it was passed to `sweep`.
        error: The error message if the run failed, otherwise None.
        skipped: True if the run had already finished before this sweep.
    """

    path: Path
    settings: dict[str, Any]
    error: str | None = None
    skipped: bool = False

    @property
    def log(self) -> Path:
        """The file with the stdout and stderr of every attempt."""
        return get_log_path(self.path)

    @property
    def summary(self) -> dict[str, Any] | None:
        """The contents of summary.json, or None if it is missing or invalid."""
        return try_read_summary(self.path)

    def format_outcome(self) -> str:
        """Return one line with the error, or with the step count and the final evaluation."""
        if self.error:
            return f"FAILED: {self.error} (see {self.log})"
        summary = self.summary
        if not summary:
            return "finished"
        parts = [f"{summary['steps']:,} steps"]
        evaluation = summary["evaluation"]
        if evaluation:
            parts.append(f"return {evaluation['return_mean']:.5g}")
            if evaluation["success_rate"] is not None:
                parts.append(f"success {evaluation['success_rate']:.0%}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Sweep:
    """The runs of a sweep. It is path-like, so it can be passed wherever its directory can.

    Attributes:
        path: The sweep directory.
        runs: A record for each combination of settings, with `path`, `settings`, `error`, `skipped`, `log`
            and `summary`.
    """

    path: Path
    runs: list[SweptRun]

    @property
    def failed(self) -> list[SweptRun]:
        """The runs that have an `error`."""
        return [run for run in self.runs if run.error]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        name_width = max(len(run.path.name) for run in self.runs)
        failures_last = sorted(self.runs, key=lambda run: bool(run.error))
        lines = [f"{run.path.name:<{name_width}}  {run.format_outcome()}" for run in failures_last]
        footer = f"{len(self.runs) - len(self.failed)} of {len(self.runs)} runs finished in {self.path}"
        if self.failed:
            footer += f"; {len(self.failed)} failed, and the same command retries them"
        return "\n".join([*lines, footer])
