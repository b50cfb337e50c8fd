"""Trains the missing runs of the learning benchmarks with `memrl.sweep`, and records their peak memory.

The runs of all tables form one sweep in OUT/in_progress. A finished run then moves to its row's directory.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

import memrl
from memrl.utils.files import atomic_write_text

CARTPOLE = "env=gym env.id=CartPole-v1"
_MEASUREMENTS_FILE = "benchmark.json"
_POLL_SECONDS = 0.5


class Row(NamedTuple):
    """One row of a results table.

    Attributes:
        directory: The parent of the row's run directories, which are named `NAME SEED`.
        name: The row's label.
        settings: The KEY=VALUE arguments of `memrl train`.
        seeds: The seed of each run.
        extra_evaluation: The KEY=VALUE arguments of an additional `memrl eval` of each run.
    """

    directory: Path
    name: str
    settings: str
    seeds: Sequence[int]
    extra_evaluation: str | None = None

    @property
    def run_directories(self) -> dict[int, Path]:
        """The directory of each run, by seed."""
        return {seed: self.directory / f"{self.name} {seed}" for seed in self.seeds}


def build_parser(
    description: str | None, tables: Iterable[str], default_out: Path
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--seeds", type=int, nargs="+", help="training seeds (tuning used 100 and above)")
    parser.add_argument("--rows", nargs="+", help="names of the table rows to include")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent runs; above 1, each has one thread")
    parser.add_argument("--out", type=Path, default=default_out, help="output directory")
    return parser


def train_and_compare(
    tables: Mapping[str, list[Row]], output_directory: Path, jobs: int
) -> dict[str, memrl.Comparison]:
    """Train and evaluate the unfinished runs, and return the comparison of each table's rows."""
    for name, rows in tables.items():
        if not rows:
            raise SystemExit(f"--rows matches no row of the table {name}")
    all_rows = [row for rows in tables.values() for row in rows]
    pending_runs = {
        run_directory: _parse_settings(row, seed, single_thread=jobs > 1)
        for row in all_rows
        for seed, run_directory in row.run_directories.items()
        if not (run_directory / _MEASUREMENTS_FILE).exists()
    }
    if pending_runs:
        _train_runs(pending_runs, output_directory, jobs)
    for row in all_rows:
        if row.extra_evaluation:
            for run_directory in row.run_directories.values():
                _run_extra_evaluation(run_directory, row.extra_evaluation)
    return {
        name: memrl.compare(*({row.name: row.run_directories.values()} for row in rows))
        for name, rows in tables.items()
    }


def find_finished_runs(directory: Path, row_name: str) -> list[Path]:
    return sorted(file.parent for file in directory.glob(f"{row_name} */{_MEASUREMENTS_FILE}"))


def read_measurements(run_directory: Path) -> dict[str, Any]:
    """Return a finished run's measurements.

    Returns:
        `gigabytes`, the peak RSS since the run last resumed; `recall`, the minimum logged k-NN recall; and,
        if the row has an `extra_evaluation`, its score as `also`.
    """
    return json.loads((run_directory / _MEASUREMENTS_FILE).read_bytes())


def read_peak_rss(process: psutil.Process) -> int:
    """Return the peak RSS in bytes on Linux, and the current RSS on systems that do not report a peak."""
    with suppress(FileNotFoundError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return process.memory_info().rss


def convert_maxrss_to_gigabytes(maxrss: int) -> float:
    """Convert `ru_maxrss`, which is in bytes on macOS and in KiB on Linux."""
    return maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _parse_settings(row: Row, seed: int, single_thread: bool) -> dict[str, Any]:
    settings: dict[str, Any] = dict(pair.split("=", 1) for pair in shlex.split(row.settings))
    settings["seed"] = seed
    if single_thread:
        settings["threads"] = 1
        if settings["env"] == "doom_maze":
            settings["env.threads"] = 1
    return settings


def _train_runs(runs: Mapping[Path, dict[str, Any]], output_directory: Path, jobs: int) -> None:
    for run_directory in runs:
        if run_directory.exists():
            raise SystemExit(f"{run_directory} exists but has no {_MEASUREMENTS_FILE}; move or delete it")
    sweep_directory = output_directory.absolute() / "in_progress"
    with tempfile.TemporaryDirectory() as config_directory, _record_peak_rss(sweep_directory):
        # The runs are not a Cartesian product of settings, so the sweep is over one config file per run.
        config_files = []
        for run_directory, settings in runs.items():
            stem = " ".join(run_directory.relative_to(output_directory).parts)
            config_file = Path(config_directory, f"{stem}.yaml")
            config_file.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
            config_files.append(str(config_file))
        sweep = memrl.sweep(config=config_files, out=sweep_directory, jobs=jobs)
    for run, run_directory in zip(sweep.runs, runs, strict=True):
        if not run.error:
            _write_measurements(run.path)
            run.log.rename(run.path / "train.log")
            run_directory.parent.mkdir(parents=True, exist_ok=True)
            run.path.rename(run_directory)
            _get_peak_rss_path(run.path).unlink()
    if sweep.failed:
        raise SystemExit(f"{len(sweep.failed)} of {len(runs)} runs failed; see {sweep.failed[0].log}")


@contextmanager
def _record_peak_rss(sweep_directory: Path) -> Iterator[None]:
    """Poll the sweep's workers. Each peak is written to a file, so that it survives an interrupted sweep."""
    stop_event = threading.Event()
    peak_by_pid: dict[int, int] = {}

    def sample_worker(process: psutil.Process) -> None:
        arguments = process.cmdline()  # a worker's last argument is its run directory
        if not arguments or Path(arguments[-1]).parent != sweep_directory:
            return
        peak_bytes = read_peak_rss(process)
        if peak_bytes > peak_by_pid.get(process.pid, 0):
            peak_by_pid[process.pid] = peak_bytes
            atomic_write_text(_get_peak_rss_path(Path(arguments[-1])), str(peak_bytes))

    def poll_workers() -> None:
        while not stop_event.wait(_POLL_SECONDS):
            for child in psutil.Process().children():
                with suppress(psutil.Error, ProcessLookupError):  # the child has exited
                    sample_worker(child)

    thread = threading.Thread(target=poll_workers)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _get_peak_rss_path(run_directory: Path) -> Path:
    return run_directory.with_name(f"{run_directory.name}.peak_rss")


def _write_measurements(run_directory: Path) -> None:
    metrics = map(json.loads, (run_directory / "metrics.jsonl").read_text().splitlines())
    measurements = {
        "recall": min(record.get("memory/recall", 1.0) for record in metrics),
        "gigabytes": int(_get_peak_rss_path(run_directory).read_text()) / 1e9,
    }
    atomic_write_text(run_directory / _MEASUREMENTS_FILE, json.dumps(measurements))


def _run_extra_evaluation(run_directory: Path, settings: str) -> None:
    measurements = read_measurements(run_directory)
    if "also" in measurements:
        return
    command = [sys.executable, "-m", "memrl", "eval", str(run_directory), *shlex.split(settings), "--json"]
    evaluation = json.loads(subprocess.check_output(command))
    metric = "return_mean" if evaluation["success_rate"] is None else "success_rate"
    measurements["also"] = evaluation[metric]
    atomic_write_text(run_directory / _MEASUREMENTS_FILE, json.dumps(measurements))
