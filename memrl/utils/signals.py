"""Defer SIGINT and SIGTERM until the run is between two steps and can save."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Stopped(KeyboardInterrupt):
    """Raised on Ctrl-C or SIGTERM, after the run has been saved.

    Attributes:
        run: The run directory.
        steps: The step count of the checkpoint.
        signal_number: The first signal received.
        trust: Resuming needs `trust=True`, because the run names custom code.
    """

    def __init__(self, run: Path, steps: int, signal_number: int, trust: bool) -> None:
        super().__init__(f"stopped at step {steps:,} and saved to {run}")
        self.run = run
        self.steps = steps
        self.signal_number = signal_number
        self.trust = trust


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield a list that collects SIGINT and SIGTERM, which then do not end the process."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, frame: object) -> None:
        if not received_signals:
            # `print` is not reentrant, and the signal may have ended the pipe's reader.
            with suppress(OSError):
                os.write(2, b"\nStopping: saving after this step. Ctrl-\\ quits without saving.\n")
        received_signals.append(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()  # no other can set handlers
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
