"""Plots learning curves, with one panel per env and measure.

Figures are created without pyplot, so no GUI backend is needed.
"""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Collection, Sequence
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from memrl.comparison.curves import Measure, compute_curve
from memrl.comparison.groups import Group
from memrl.comparison.labels import group_by
from memrl.comparison.statistics import bootstrap_curve_interval
from memrl.comparison.tables import escape_unprintable

_Y_LABELS = {"return": "training return", "failures": "failures so far", "evaluation": "evaluation return"}
# The Okabe-Ito colorblind-safe palette, with gray instead of yellow.
_COLORS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#555555"]
_LINE_STYLES = ["-", "--", ":", "-."]
_RC_PARAMS: Any = {
    "text.parse_math": False,  # labels contain user-supplied text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.grid": True,
    "grid.color": "#EBEBEB",
    "axes.axisbelow": True,
}
_PANEL_WIDTH_INCHES = 4.6
_PANEL_HEIGHT_INCHES = 3.0
_SINGLE_PANEL_SCALE = 1.5
_LEGEND_CHARACTER_INCHES = 0.085
_LEGEND_HANDLE_INCHES = 0.7
_LEGEND_LINE_INCHES = 0.23
_LEGEND_WRAP_WIDTH = 70
_TITLE_WRAP_WIDTH = 48
_MAX_MARKERS = 25


@matplotlib.rc_context(_RC_PARAMS)
def plot_curves(groups: list[Group], measures: Sequence[Measure], x_axis: Literal["steps", "time"]) -> Figure:
    """Plot each group's mean curve, with a confidence band if it has several seeds.

    Args:
        groups: The groups to plot.
        measures: With several measures, the panels have one row per env and one column per measure.
        x_axis: Training steps, or seconds of training.
    """
    # Styles are assigned before filtering, so that an agent has the same style in every plot of a comparison.
    styles = _assign_styles(groups)
    if list(measures) == ["evaluation"]:
        groups = [group for group in groups if compute_curve(group, "evaluation")] or groups
    panels = list(itertools.product(group_by(groups, lambda group: group.env), measures))
    column_count = len(measures) if len(measures) > 1 else math.ceil(math.sqrt(len(panels)))
    row_count = math.ceil(len(panels) / column_count)
    scale = _SINGLE_PANEL_SCALE if len(panels) == 1 else 1
    width = scale * _PANEL_WIDTH_INCHES * column_count
    height = scale * _PANEL_HEIGHT_INCHES * row_count

    legend_texts = {group.label: _wrap_text(group.label, _LEGEND_WRAP_WIDTH) for group in groups}
    legend_columns, legend_height = _compute_legend_layout(legend_texts.values(), width)

    figure = Figure((width, height + legend_height), dpi=120, layout="constrained")
    for index, (env_groups, measure) in enumerate(panels, start=1):
        _plot_panel(figure.add_subplot(row_count, column_count, index), env_groups, measure, x_axis, styles)
    handles = [Line2D([], [], **styles[label]) for label in legend_texts]
    figure.legend(
        handles, legend_texts.values(), loc="outside upper center", ncols=legend_columns, frameon=False
    )
    return figure


def render_png(figure: Figure) -> bytes:
    """Return the figure as the contents of a PNG file."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # matplotlib draws a box instead
        figure.savefig(image, format="png", dpi="figure")
    return image.getvalue()


def _assign_styles(groups: list[Group]) -> dict[str, Any]:
    labels = dict.fromkeys(group.label for group in groups)
    styles = [{"color": color, "linestyle": line_style} for line_style in _LINE_STYLES for color in _COLORS]
    return dict(zip(labels, itertools.cycle(styles)))


def _wrap_text(text: str, width: int) -> str:
    return textwrap.fill(escape_unprintable(text), width)


def _compute_legend_layout(texts: Collection[str], figure_width: float) -> tuple[int, float]:
    """Return the number of columns that fit even the widest entries, and the legend's height in inches."""
    entries = [text.split("\n") for text in texts]
    widths = [_LEGEND_CHARACTER_INCHES * max(map(len, lines)) + _LEGEND_HANDLE_INCHES for lines in entries]
    cumulative_widths = itertools.accumulate(sorted(widths, reverse=True))
    column_count = max(1, sum(width <= figure_width for width in cumulative_widths))
    line_count = math.ceil(sum(map(len, entries)) / column_count)
    return column_count, _LEGEND_LINE_INCHES * (line_count + 1)


def _plot_panel(
    axes: Axes, groups: list[Group], measure: Measure, x_axis: str, styles: dict[str, Any]
) -> None:
    for group in groups:
        curve = compute_curve(group, measure)
        if curve is None:
            continue
        x = curve.steps if x_axis == "steps" else curve.seconds
        style = styles[group.label]
        has_markers = len(x) == 1 or (measure == "evaluation" and len(x) <= _MAX_MARKERS)
        axes.plot(x, curve.values.mean(0), marker="o" if has_markers else "", markersize=3.5, **style)
        if len(curve.values) > 1:
            low, high = bootstrap_curve_interval(curve.values)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
    if not axes.lines:
        axes.text(0.5, 0.5, "none recorded", ha="center", color="grey", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
    elif x_axis == "steps":
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=_make_integer_locator())
    if measure == "failures":
        top = max(1, axes.get_ylim()[1])
        axes.set_ylim(-0.02 * top, top)  # so that the x axis does not hide a curve at zero
        axes.yaxis.set_major_locator(_make_integer_locator())
    axes.set_xlim(left=0)
    axes.set(
        title=_wrap_text(groups[0].env, _TITLE_WRAP_WIDTH),
        xlabel="steps" if x_axis == "steps" else "seconds of training",
        ylabel=_Y_LABELS[measure],
    )


def _make_integer_locator() -> MaxNLocator:
    return MaxNLocator(nbins=7, steps=[1, 2, 5, 10], integer=True)
