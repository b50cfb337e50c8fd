"""Script that cleans up after a batch of Doom engines, however they or their parent exit. Linux only.

    python -IS watchdog.py PARENT_PID STARTUP_DIRECTORY

Its stdin closes once the engines are running, or when the parent is killed. It then removes
STARTUP_DIRECTORY, unlinks the engines' shared memory, and closes its stdout. Running engines retain their
open files and mappings.

An engine that is killed while replying leaves a message queue locked, and ViZDoom would block on that lock
forever, in some calls while holding the GIL. This separate process therefore releases the lock.

With -IS only the standard library is importable.
"""

import contextlib
import ctypes
import mmap
import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path

_QUEUE_NAMES = ("MQCtr", "MQDoom")
_STATE_SEGMENT_NAME = "SM"
_MUTEX_OFFSET = 48  # in bytes, within the file of a Boost message_queue
_POLL_INTERVAL_SECONDS = 0.1
_LOCK_TIMEOUT_NS = 200_000_000  # a live owner holds the lock for microseconds


def _get_shared_memory_path(engine_directory: Path, segment_name: str) -> Path:
    return Path(f"/dev/shm/ViZDoom{segment_name}{engine_directory.stem}")


def _map_file(path: Path) -> mmap.mmap:
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _register_queues(startup_directory: Path, queues_by_pid: dict[int, list[mmap.mmap]]) -> None:
    """Add the message queues of each new engine to `queues_by_pid`."""
    for engine_directory in startup_directory.glob("*.engine"):
        with contextlib.suppress(OSError):  # the engine is still starting, or has been closed
            pid = int((engine_directory / "pid").readlink().name)
            if pid not in queues_by_pid:
                paths = [_get_shared_memory_path(engine_directory, name) for name in _QUEUE_NAMES]
                queues_by_pid[pid] = [_map_file(path) for path in paths]


def _release_orphaned_locks(queues_by_pid: dict[int, list[mmap.mmap]]) -> None:
    """Unlock the queues of engines that have exited, and remove them from `queues_by_pid`."""
    libc = ctypes.CDLL(None)
    for pid, queues in queues_by_pid.items():
        while queues and not Path(f"/proc/{pid}").exists():
            mutex = ctypes.byref(ctypes.c_char.from_buffer(queues.pop(), _MUTEX_OFFSET))
            seconds, nanoseconds = divmod(time.time_ns() + _LOCK_TIMEOUT_NS, 10**9)
            deadline = (ctypes.c_long * 2)(seconds, nanoseconds)  # struct timespec
            libc.pthread_mutex_timedlock(mutex, deadline)
            libc.pthread_mutex_unlock(mutex)  # a default mutex does not check its owner


def _remove_startup_files(startup_directory: Path) -> None:
    for engine_directory in startup_directory.glob("*.engine"):
        for name in (*_QUEUE_NAMES, _STATE_SEGMENT_NAME):
            _get_shared_memory_path(engine_directory, name).unlink(missing_ok=True)
    shutil.rmtree(startup_directory, ignore_errors=True)


def _wait_for_stdin_eof(timeout_seconds: float) -> bool:
    # The parent writes nothing, so stdin becomes readable only when it closes.
    return bool(select.select([sys.stdin], [], [], timeout_seconds)[0])


def main(parent_pid: int, startup_directory: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a cluster scheduler sends it to every process of a job
    queues_by_pid: dict[int, list[mmap.mmap]] = {}
    while not _wait_for_stdin_eof(_POLL_INTERVAL_SECONDS):
        _register_queues(startup_directory, queues_by_pid)
        _release_orphaned_locks(queues_by_pid)
    _register_queues(startup_directory, queues_by_pid)
    _remove_startup_files(startup_directory)
    os.close(sys.stdout.fileno())
    while os.getppid() == parent_pid and any(queues_by_pid.values()):
        _release_orphaned_locks(queues_by_pid)
        time.sleep(_POLL_INTERVAL_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
