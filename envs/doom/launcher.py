"""Script that execs a Doom engine, which the kernel then kills when its parent exits. Linux only.

    python -IS launcher.py PARENT_PID STARTUP_DIRECTORY EXECUTABLE ARGUMENT...

It runs once per engine, so it imports as little as possible. With -IS only the standard library is
importable.
"""

import ctypes
import os
import sys

_PR_SET_PDEATHSIG = 1
_SIGKILL = 9  # an engine that is waiting for an action ignores catchable signals


def _exec_engine(parent_pid: int, engine_directory: str, command: list[str]) -> None:
    # Engines that share a working directory race to create _vizdoom/ in it, and the loser exits.
    os.mkdir(engine_directory)  # noqa: PTH102 - pathlib is slow to import
    os.chdir(engine_directory)
    os.symlink(str(os.getpid()), "pid")  # noqa: PTH211 - read by the engine pool and the watchdog
    os.setpgid(0, 0)  # the parent handles signals sent to its process group
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))
    if os.getppid() == parent_pid:  # otherwise the parent exited before the prctl call
        os.execv(command[0], command)


def main() -> None:
    parent_pid, startup_directory, *command = sys.argv[1:]
    instance_id = command[command.index("+viz_instance_id") + 1]
    engine_directory = f"{startup_directory}/{instance_id}.engine"  # the watchdog parses this name
    try:
        _exec_engine(int(parent_pid), engine_directory, command)
    finally:
        # The engine did not start. If the parent was killed, the watchdog's cleanup may have missed it.
        queue_paths = [f"/dev/shm/ViZDoom{name}{instance_id}" for name in ("MQCtr", "MQDoom")]
        # Remove the startup directory only if it is empty: the watchdog finds the other engines there.
        script = 'rm -rf "$@"; rmdir "$0" 2>/dev/null'
        os.execvp("sh", ["sh", "-c", script, startup_directory, engine_directory, *queue_paths])


if __name__ == "__main__":
    main()
