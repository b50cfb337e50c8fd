"""The program that trains one run of a sweep. It reads a pickled `Job` from stdin."""

import os
import pickle
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from memrl.errors import InputError
from memrl.sweeps.code_upload import install_source_files
from memrl.sweeps.job import Job
from memrl.sweeps.run_directories import make_run_key, read_flat_settings, try_read_settings
from memrl.training.run_directory import RUN_LOCK, is_empty_directory

_LOCK_TIMEOUT_SECONDS = 60


def main() -> None:
    job: Job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_terminate_on_stdin_close, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    try:
        run_job(job)
    except InputError as error:
        sys.exit(" ".join(str(error).splitlines()))
    except KeyboardInterrupt as interrupt:
        sys.exit(str(interrupt) or "interrupted outside training")


def run_job(job: Job) -> None:
    """Train or resume the job's run in this process.

    Raises:
        InputError: The run directory contains anything other than this run, or the config is invalid.
    """
    _wait_for_run_lock(job.run_directory)
    with tempfile.TemporaryDirectory(prefix="memrl-job-") as temporary_directory:
        config_file = Path(temporary_directory, "config.yaml")
        config_file.write_text(job.config_yaml, encoding="utf-8")
        _check_same_run(job.run_directory, config_file)
        _train_run(job, config_file)


def _terminate_on_stdin_close() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _wait_for_run_lock(run_directory: Path) -> None:
    """Wait until the worker of an earlier attempt has saved its checkpoint and exited."""
    if run_directory.is_dir():
        with suppress(Timeout), FileLock(run_directory / RUN_LOCK, timeout=_LOCK_TIMEOUT_SECONDS):
            pass  # after a timeout, `run_training` reports that the directory is locked


def _check_same_run(run_directory: Path, config_file: Path) -> None:
    """Check that nothing else has been written to the directory since the sweep assigned it."""
    if is_empty_directory(run_directory):
        return
    saved_settings = try_read_settings(run_directory)
    if not saved_settings or make_run_key(saved_settings) != make_run_key(read_flat_settings(config_file)):
        raise InputError(f"{run_directory} now contains another run or other files, and was not modified")


def _train_run(job: Job, config_file: Path) -> None:
    # Importing torch takes seconds, so it happens after `main` has installed the signal handler.
    from memrl.configuration.run_config import Config
    from memrl.training.trainer import run_training

    class JobConfig(Config):
        def to_yaml(self) -> str:
            """Refer to the user's original files, even if this worker imports copies."""
            return job.config_yaml

    import_paths = install_source_files(job, config_file, config_file.parent / "code")
    sys.path += [path for path in import_paths if path not in sys.path]
    config = JobConfig.from_run_directory(config_file.parent, {}, trust=True)
    run_training(config, job.run_directory, resume=True, quiet=False)


if __name__ == "__main__":
    main()
