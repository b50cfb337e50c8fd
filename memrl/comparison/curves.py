"""Computes a group's learning curves, with all seeds on a common grid of steps."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from memrl.comparison.groups import Group
from memrl.comparison.run_loader import CumulativeTotals, RunRecord

Measure = Literal["return", "failures", "evaluation"]

_MIN_BINS = 10
_MAX_BINS = 50
_EPISODES_PER_BIN = 15  # a run with few episodes gets wider bins, which reduces noise


@dataclass(frozen=True, eq=False)
class Curve:
    """The learning curves of a group's seeds.

    Attributes:
        steps: Training steps, shape [points].
        seconds: The mean training time that the seeds took to reach each step, shape [points].
        values: The measure, shape [seeds, points].
    """

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


def compute_curve(group: Group, measure: Measure) -> Curve | None:
    """Return the group's curve of `measure`, or None if the runs did not record it."""
    if measure == "evaluation":
        return _compute_evaluation_curve([run for run in group.runs if run.evaluations])
    last_step = min(run.steps for run in group.runs)
    seed_totals = [run.totals for run in group.runs]
    if measure == "failures":
        return _compute_failure_curve(seed_totals, last_step)
    return _compute_return_curve(seed_totals, last_step)


def _compute_failure_curve(seed_totals: list[CumulativeTotals], last_step: int) -> Curve:
    steps = np.linspace(0, last_step, _MAX_BINS + 1)
    failures = np.array([totals.failures[totals.find_rows(steps)] for totals in seed_totals])
    return Curve(steps, _compute_mean_seconds(seed_totals, steps), failures)


def _compute_return_curve(seed_totals: list[CumulativeTotals], last_step: int) -> Curve | None:
    episode_count = min(int(totals.episodes[totals.find_rows(last_step)]) for totals in seed_totals)
    bin_count = np.clip(episode_count // _EPISODES_PER_BIN, _MIN_BINS, _MAX_BINS)
    bin_edges = np.linspace(0, last_step, bin_count + 1)
    returns = np.array([_compute_binned_returns(totals, bin_edges) for totals in seed_totals])
    is_defined = np.isfinite(returns).all(0)
    if not is_defined.any():
        return None
    seconds = _compute_mean_seconds(seed_totals, bin_edges)
    return Curve(bin_edges[1:][is_defined], seconds[1:][is_defined], returns[:, is_defined])


def _compute_mean_seconds(seed_totals: list[CumulativeTotals], steps: np.ndarray) -> np.ndarray:
    return np.mean([np.interp(steps, totals.steps, totals.seconds) for totals in seed_totals], axis=0)


def _compute_binned_returns(totals: CumulativeTotals, bin_edges: np.ndarray) -> np.ndarray:
    """Return the mean return of the episodes that ended in each bin. Empty bins are forward-filled."""
    rows = totals.find_rows(bin_edges)
    with np.errstate(invalid="ignore"):
        means = np.diff(totals.returns[rows]) / np.diff(totals.episodes[rows])
    last_nonempty_bins = np.maximum.accumulate(np.where(np.isfinite(means), np.arange(len(means)), 0))
    return means[last_nonempty_bins]


def _compute_evaluation_curve(runs: list[RunRecord]) -> Curve | None:
    """Interpolate the seeds over the range of steps that they share, since `eval_every` may differ."""
    if not runs:
        return None
    seed_results = [run.all_evaluations for run in runs]
    first_step = max(results[0].steps for results in seed_results)
    last_step = min(results[-1].steps for results in seed_results)
    all_steps = {result.steps for results in seed_results for result in results}
    steps = np.array(sorted(step for step in all_steps if first_step <= step <= last_step), float)
    if len(steps) == 0:
        return None
    seconds = []
    scores = []
    for results in seed_results:
        evaluated_steps = [result.steps for result in results]
        seconds.append(np.interp(steps, evaluated_steps, [result.seconds for result in results]))
        scores.append(np.interp(steps, evaluated_steps, [result.score for result in results]))
    return Curve(steps, np.mean(seconds, axis=0), np.array(scores))
