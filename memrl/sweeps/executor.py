"""The interface through which a sweep runs its trials, and its implementation for the local machine."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil
import torch

from memrl.errors import InputError
from memrl.sweeps.job import Job, WorkerProcess
from memrl.sweeps.resources import ResourceLimits, ResourceRequest, estimate_resources
from memrl.sweeps.trials import Trial
from memrl.utils import system_resources

LogFunction = Callable[[str], None]

_USABLE_MEMORY_FRACTION = 0.9


class Executor(Protocol):
    """Runs trials concurrently. `prepare_trials` must be called before any other method."""

    def prepare_trials(self, trials: Sequence[Trial]) -> None:
        """Estimate each trial's resources, and raise InputError if a trial can never run."""

    def check_workers(self, sweep_directory: Path) -> None:
        """Raise InputError if the workers cannot run this memrl or access `sweep_directory`."""

    def try_start(self, run_directory: Path, trial: Trial) -> bool:
        """Start a trial and return True, or return False if there is no free capacity."""

    def poll_completed_runs(self) -> Mapping[Path, str | None]:
        """Return the error message, or None, of each run that has exited since the last call."""

    def close(self) -> None:
        """Ask every run to save a checkpoint and exit, and wait for them."""


@dataclass
class _ActiveRun:
    worker: WorkerProcess
    variant: str
    gpu: str | None


class LocalExecutor:
    """Runs trials in subprocesses, as many at a time as the machine's cores and memory allow.

    Args:
        limits: The user's resource limits. `gpus` must be None.
        log: Receives progress messages.
    """

    def __init__(self, limits: ResourceLimits, log: LogFunction) -> None:
        if limits.gpus is not None:
            raise InputError(f"gpus={limits.gpus:g} is only for --ray; a local sweep assigns GPUs itself")
        self._limits = limits
        self._log = log
        self._active_runs: dict[Path, _ActiveRun] = {}
        self._requests: dict[str, ResourceRequest] = {}  # by variant
        self._peak_bytes: dict[str, int] = {}  # by variant: the larger of the estimate and the measured use

    def prepare_trials(self, trials: Sequence[Trial]) -> None:
        self._requests = estimate_resources(trials)
        self._peak_bytes = {variant: request.memory_bytes for variant, request in self._requests.items()}
        self._core_count = system_resources.count_available_cores()
        self._usable_bytes = _USABLE_MEMORY_FRACTION * system_resources.get_available_memory()
        self._gpus = _list_visible_gpus()

    def check_workers(self, sweep_directory: Path) -> None:
        """Do nothing: acquiring the sweep's lock has already shown that the directory is writable."""

    def try_start(self, run_directory: Path, trial: Trial) -> bool:
        if self._active_runs and not self._has_capacity_for(trial):
            return False
        self._log(f"Starting {run_directory.name}")
        peak_bytes = self._peak_bytes[trial.variant]
        if peak_bytes > self._usable_bytes:
            self._log(
                f"  It may need {peak_bytes / 1e9:.1f} GB, and {self._usable_bytes / 1e9:.1f} GB are free"
            )
        config = trial.config
        gpu = self._select_gpu(config.run.device)
        job = Job(run_directory.absolute(), config.to_yaml(), config.run.threads, Path.cwd(), sys.path)
        worker = WorkerProcess(job, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else None)
        self._active_runs[run_directory] = _ActiveRun(worker, trial.variant, gpu)
        return True

    def poll_completed_runs(self) -> dict[Path, str | None]:
        completed = [path for path, run in self._active_runs.items() if run.worker.process.poll() is not None]
        if completed:
            self._update_peak_bytes()
        return {path: self._active_runs.pop(path).worker.wait_for_exit() for path in completed}

    def close(self) -> None:
        for run in self._active_runs.values():
            run.worker.request_stop()
        for run in self._active_runs.values():
            run.worker.process.wait()

    def _has_capacity_for(self, trial: Trial) -> bool:
        variants = [trial.variant, *(run.variant for run in self._active_runs.values())]
        if self._limits.jobs:
            return len(variants) <= self._limits.jobs
        total_cores = sum(
            self._limits.cpus or self._requests[variant].count_cores(self._core_count) for variant in variants
        )
        total_bytes = sum(self._peak_bytes[variant] for variant in variants)
        return total_cores <= self._core_count and total_bytes <= self._usable_bytes

    def _select_gpu(self, device: str) -> str | None:
        """Return the GPU with the fewest active runs, or None if `device` is the CPU or a specific GPU."""
        if not self._gpus or device.lower() not in ("auto", "cuda"):
            return None
        assigned_gpus = [run.gpu for run in self._active_runs.values()]
        return min(self._gpus, key=assigned_gpus.count)

    def _update_peak_bytes(self) -> None:
        """Measure the active runs before another starts, since a custom store can exceed its estimate."""
        for run in self._active_runs.values():
            if run.worker.process.returncode is None:
                used_bytes = system_resources.get_process_memory(psutil.Process(run.worker.process.pid))
                self._peak_bytes[run.variant] = max(self._peak_bytes[run.variant], used_bytes)


def _list_visible_gpus() -> list[str]:
    """Return the GPUs that torch can use, as values for `CUDA_VISIBLE_DEVICES`."""
    gpu_count = torch.cuda.device_count()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices:
        return visible_devices.split(",")[:gpu_count]
    return [str(index) for index in range(gpu_count)]
