"""Checked by mypy and never run. Each assertion fails if the lazily imported names become `Any`."""

from typing import assert_type

import memrl
from memrl.api import Run
from memrl.errors import InputError
from memrl.testing import CheckFailed


def check_public_api_types() -> None:
    assert_type(memrl.train("nec", "gym"), Run)
    assert_type(memrl.evaluate("run").return_mean, float)
    assert_type(memrl.available(), dict[str, dict[str, str]])
    assert_type(memrl.InputError(), InputError)
    assert_type(memrl.testing.CheckFailed(), CheckFailed)
    _ = memrl.no_such_name  # type: ignore[attr-defined]
