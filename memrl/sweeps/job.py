"""Starts and supervises the worker process of one run, on the local machine or on a Ray node.

Ray nodes import this module, so it must not import torch.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    """The input of a worker process.

    Attributes:
        run_directory: Absolute path of the run directory.
        config_yaml: Contents of the run's config.yaml.
        threads: The value of `OMP_NUM_THREADS`.
        working_directory: The working directory, if it exists on the worker's machine.
        import_paths: Directories to append to `sys.path`.
        source_files: Contents of the user's Python files by absolute path, for nodes that lack them.
    """

    run_directory: Path
    config_yaml: str
    threads: int
    working_directory: Path
    import_paths: list[str]
    source_files: dict[str, bytes] = field(default_factory=dict)


def get_log_path(run_directory: Path) -> Path:
    """Return the path of a run's log. It is outside the run directory, which a failed run may not create."""
    return run_directory.with_name(f"{run_directory.name}.log")


class WorkerProcess:
    """A subprocess that trains one run.

    The worker saves a checkpoint and exits when its stdin closes, so it never outlives a killed parent.

    Args:
        job: The run to train.
        environment: Additional environment variables.
    """

    def __init__(self, job: Job, environment: Mapping[str, str] | None = None) -> None:
        self._log_path = get_log_path(job.run_directory)
        with self._log_path.open("a", encoding="utf-8") as log_file:
            print(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')}", file=log_file, flush=True)
            self.process = subprocess.Popen(
                [sys.executable, "-Pu", "-m", "memrl.sweeps.worker", job.run_directory],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=job.working_directory if job.working_directory.is_dir() else None,
                # NumPy's BLAS would otherwise start one thread per core of the machine.
                env={**os.environ, "OMP_NUM_THREADS": str(job.threads), **(environment or {})},
            )
        assert self.process.stdin is not None
        self._stdin = self.process.stdin
        with suppress(BrokenPipeError):  # the worker has already exited, and `wait_for_exit` reports why
            pickle.dump(job, self._stdin)
            self._stdin.flush()

    def request_stop(self) -> None:
        """Ask the worker to save a checkpoint and exit. Does not block."""
        with suppress(BrokenPipeError):
            self._stdin.close()

    def wait_for_exit(self) -> str | None:
        """Block until the worker exits, and return its error message, or None on success."""
        exit_status = self.process.wait()
        self.request_stop()  # closes the pipe
        if exit_status < 0:
            return f"killed by signal {-exit_status} ({signal.strsignal(-exit_status)})"
        if exit_status == 1:  # Python has printed the error
            return self._log_path.read_text("utf-8", "replace").strip().splitlines()[-1]
        return f"exit status {exit_status}" if exit_status else None


def supervise_job(job: Job) -> tuple[str | None, bool]:
    """Run a job to completion, as a Ray task.

    Returns:
        The error message or None, and whether the worker received SIGKILL, in which case a retry may succeed.
    """
    worker = WorkerProcess(job)
    try:
        while worker.process.poll() is None:  # Ray cannot cancel a task that is blocked in `wait`
            time.sleep(_POLL_SECONDS)
    finally:
        worker.request_stop()
        worker.process.wait()
    return worker.wait_for_exit(), worker.process.returncode == -signal.SIGKILL


def probe_node(probe_file: Path) -> tuple[bool, str]:
    """Return whether `probe_file` exists on this node, and the node's memrl version, as a Ray task."""
    return probe_file.exists(), version("memrl")
