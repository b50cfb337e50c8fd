"""Mean, median and interquartile mean (IQM), with 95% percentile bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLE_COUNT = 10_000
_CURVE_RESAMPLE_COUNT = 2_000
_INTERVAL_PERCENTILES = (2.5, 97.5)

# Maps strata, each [samples, seeds], to the values that the mean and the median aggregate, [samples, values].
_StrataReducer = Callable[[list[np.ndarray]], np.ndarray]


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence interval. With a single seed, the bounds are None."""

    value: float
    low: float | None = None
    high: float | None = None


class Statistics(NamedTuple):
    """The mean, the median and the interquartile mean of a set of scores."""

    mean: Estimate
    median: Estimate
    iqm: Estimate


def bootstrap_over_seeds(scores: ArrayLike) -> Statistics:
    """Aggregate the scores of one task.

    Args:
        scores: Shape [seeds].
    """
    return _bootstrap_strata([scores], lambda strata: strata[0])


def bootstrap_over_games(scores: Sequence[ArrayLike]) -> Statistics:
    """Aggregate several games with a stratified bootstrap, which resamples the seeds within each game.

    The mean and the median are over the games' means, and the IQM is over all runs. Games have equal weight.

    Args:
        scores: For each game, shape [seeds]. The number of seeds may differ between games.
    """
    return _bootstrap_strata(scores, lambda strata: np.stack([game.mean(1) for game in strata], axis=1))


def bootstrap_curve_interval(curves: np.ndarray) -> np.ndarray:
    """Compute the pointwise confidence interval of the mean curve.

    Args:
        curves: Shape [seeds, points].

    Returns:
        The lower and the upper bound, shape [2, points].
    """
    seed_count = len(curves)
    probabilities = np.full(seed_count, 1 / seed_count)
    draw_counts = np.random.default_rng(0).multinomial(seed_count, probabilities, _CURVE_RESAMPLE_COUNT)
    return np.percentile(draw_counts @ curves / seed_count, _INTERVAL_PERCENTILES, axis=0)


def _bootstrap_strata(scores: Sequence[ArrayLike], reduce_strata: _StrataReducer) -> Statistics:
    # Sorting makes the result independent of the order of the runs.
    strata = [np.sort(np.asarray(stratum, float)) for stratum in scores]
    values = _compute_statistics([stratum[None] for stratum in strata], reduce_strata)[:, 0].tolist()
    if any(len(stratum) < 2 for stratum in strata):
        return Statistics(*map(Estimate, values))
    rng = np.random.default_rng(0)
    resampled_strata = [rng.choice(stratum, (_RESAMPLE_COUNT, len(stratum))) for stratum in strata]
    resampled_values = _compute_statistics(resampled_strata, reduce_strata)
    lows, highs = np.percentile(resampled_values, _INTERVAL_PERCENTILES, axis=1).tolist()
    return Statistics(*map(Estimate, values, lows, highs, strict=True))


def _compute_statistics(strata: list[np.ndarray], reduce_strata: _StrataReducer) -> np.ndarray:
    """Return the mean, the median and the IQM of each sample, shape [3, samples]."""
    values = reduce_strata(strata)
    return np.array([values.mean(1), np.median(values, 1), _compute_iqm(strata)])


def _compute_iqm(strata: list[np.ndarray]) -> np.ndarray:
    """Trim `run_count // 4` runs from each end and average the rest, giving each stratum equal weight."""
    scores = np.concatenate(strata, axis=1)
    run_count = scores.shape[1]
    trim_count = run_count // 4
    seed_counts = [stratum.shape[1] for stratum in strata]
    weights = np.concatenate([np.full(count, run_count / len(strata) / count) for count in seed_counts])
    order = scores.argsort(1)
    cumulative_weights = weights[order].cumsum(1).clip(trim_count, run_count - trim_count)
    trimmed_weights = np.diff(cumulative_weights, prepend=trim_count)
    return (np.take_along_axis(scores, order, 1) * trimmed_weights).sum(1) / trimmed_weights.sum(1)
