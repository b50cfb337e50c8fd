"""Training progress on stderr: a bar on a terminal, and log lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

logger = logging.getLogger("memrl")

_LOG_INTERVAL_SECONDS = 10


class _Tqdm(tqdm):
    _lock = threading.RLock()  # tqdm's default is a named semaphore, which starts a resource tracker process


@contextmanager
def log_to_stderr(quiet: bool) -> Iterator[None]:
    """Print the `memrl` logger's info messages above the progress bar, or disable them if `quiet`.

    A level or a console handler that the caller has configured takes precedence over the default one.
    """
    loggers = [logger, logging.root]
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        if quiet:
            logger.setLevel(max(logger.level, logging.WARNING))
        else:
            logger.setLevel(logger.level or logging.INFO)
            streams = [getattr(handler, "stream", None) for owner in loggers for handler in owner.handlers]
            if sys.stderr not in streams and sys.stdout not in streams:
                handler = logging.StreamHandler()
                logger.addHandler(handler)
                stack.callback(logger.removeHandler, handler)
            stack.enter_context(logging_redirect_tqdm(loggers, _Tqdm))
        yield


class ProgressBar:
    """Shows the steps, the running means, the speed and the remaining time."""

    def __init__(self, initial_steps: int, total_steps: int, quiet: bool) -> None:
        self._initial_steps = initial_steps
        self._total_steps = total_steps
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        self._bar = _Tqdm(
            total=total_steps,
            initial=initial_steps,
            disable=quiet or not sys.stderr.isatty(),
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
        )

    def update(self, steps: int, running_means: dict[str, float]) -> None:
        now = time.monotonic()
        # The mean speed, because bursts of updates make the instantaneous speed misleading.
        speed = (steps - self._initial_steps) / max(now - self._start_time, 1e-9)
        fields = [f"{steps:,}/{self._total_steps:,} steps"]
        if "return" in running_means:
            fields.append(f"return {running_means['return']:.4g}")
        if "success" in running_means:
            fields.append(f"success {running_means['success']:.0%}")
        remaining_seconds = max(self._total_steps - steps, 0) / speed
        fields += [f"{speed:,.0f} steps/s", f"{tqdm.format_interval(remaining_seconds)} left"]
        if not self._bar.disable:
            self._bar.n = min(steps, self._total_steps)
            self._bar.set_description_str("  ".join(fields))
        elif now - self._last_log_time >= _LOG_INTERVAL_SECONDS or steps >= self._total_steps:
            self._last_log_time = now
            logger.info("  ".join(fields))

    def close(self) -> None:
        self._bar.close()
