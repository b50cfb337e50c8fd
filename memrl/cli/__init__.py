"""The `memrl` command: runs a subcommand and maps its errors to exit statuses."""

import errno
import io
import os
import select
import signal
import sys
from collections.abc import Sequence

from memrl.cli.commands import format_command
from memrl.cli.parser import parse_arguments
from memrl.errors import EnvError, InputError
from memrl.utils.signals import Stopped

_EXIT_FAILURE = 1
_EXIT_INVALID_INPUT = 2
_EXIT_SIGNAL_BASE = 128  # shells report termination by signal N as 128 + N
_INVALID_PATH_ERRNOS = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)
_OUTPUT_DESCRIPTORS = (1, 2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default `sys.argv[1:]`, and return the exit status."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() == "utf-8":
            stream.reconfigure(errors="surrogateescape")  # print non-UTF-8 paths as their original bytes
    try:
        exit_status = _run_command(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)  # a buffered write to a closed pipe fails only here
    except BrokenPipeError:
        closed_descriptors = _find_closed_outputs()
        if not closed_descriptors:
            raise
        # The interpreter flushes its streams at exit, which would raise again.
        for descriptor in closed_descriptors:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return _EXIT_SIGNAL_BASE + signal.SIGPIPE
    return exit_status


def _run_command(argv: Sequence[str]) -> int:
    try:
        arguments = parse_arguments(argv)
        arguments.handler(arguments)
    except InputError as error:
        _print_error(" ".join(str(error).splitlines()))
        return _EXIT_INVALID_INPUT
    except OSError as error:
        if error.errno not in _INVALID_PATH_ERRNOS or error.filename is None:
            raise
        _print_error(f"cannot use {error.filename!r}: {error.strerror}")
        return _EXIT_INVALID_INPUT
    except (EnvError, FloatingPointError) as error:
        _print_error(f"{error}. Earlier checkpoints are untouched.")
        return _EXIT_FAILURE
    except Stopped as stopped:
        _print_error(f"{stopped}. Resume with: {format_command('resume', stopped.run, trust=stopped.trust)}")
        return _EXIT_SIGNAL_BASE + stopped.signal_number
    except KeyboardInterrupt:
        return _EXIT_SIGNAL_BASE + signal.SIGINT
    return 0


def _print_error(message: str) -> None:
    print(f"memrl: {message}", file=sys.stderr)


def _find_closed_outputs() -> list[int]:
    """Return the descriptors of stdout and stderr whose reader, such as `head`, has exited."""
    poller = select.poll()
    for descriptor in _OUTPUT_DESCRIPTORS:
        poller.register(descriptor, select.POLLERR)
    return [descriptor for descriptor, _ in poller.poll(0)]
