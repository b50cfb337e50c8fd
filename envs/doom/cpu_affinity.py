"""Pins each engine process to the core of the thread that calls it. Linux only.

The thread and the engine alternate once per tic. On one core that is a fast context switch. Across cores,
each must wake an idle core or wait behind another process, which takes longer than the tic itself.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator, Sequence

_CALLING_THREAD = 0  # as the PID argument of sched_setaffinity


class EngineAffinity:
    """Tracks the PID of each env's engine and the core that it is pinned to."""

    def __init__(self) -> None:
        self._engine_pids: dict[int, int] = {}
        self._pinned_cores: dict[int, int] = {}
        self._get_current_core = ctypes.PyDLL(None).sched_getcpu

    def register_engine(self, env_index: int, pid: int) -> None:
        self._engine_pids[env_index] = pid
        self._pinned_cores.pop(env_index, None)

    @contextlib.contextmanager
    def pin_to_current_core(self, env_indices: Sequence[int]) -> Iterator[None]:
        """Pin this thread and the given envs' engines to its current core. Unpin the thread on exit."""
        original_cores = os.sched_getaffinity(_CALLING_THREAD)
        core = self._get_current_core()
        try:
            _set_affinity(_CALLING_THREAD, {core})
            for env_index in env_indices:
                if self._pinned_cores.get(env_index) != core:
                    self._pinned_cores[env_index] = core
                    _set_affinity(self._engine_pids[env_index], {core})
            yield
        finally:
            _set_affinity(_CALLING_THREAD, original_cores)


def _set_affinity(pid: int, cores: set[int]) -> None:
    # A sandbox may deny the call, which only costs speed. A crashed engine is detected by its next action.
    with contextlib.suppress(OSError, ValueError):
        os.sched_setaffinity(pid, cores)
