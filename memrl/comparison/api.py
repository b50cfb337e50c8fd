"""`memrl.compare` and its result, `Comparison`."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from memrl.comparison.atari import build_atari_tables, compute_atari_scores
from memrl.comparison.curves import Curve, Measure, compute_curve
from memrl.comparison.groups import Group, group_runs
from memrl.comparison.labels import DISPLAY_NAME_KEY, strip_directory
from memrl.comparison.report_writer import write_report
from memrl.comparison.run_loader import RunRecord, find_run_directories, load_run_record
from memrl.comparison.tables import (
    Table,
    escape_markdown,
    escape_unprintable,
    format_csv,
    format_estimate,
    format_number,
    make_estimate_columns,
)
from memrl.errors import InputError, make_unknown_name_error
from memrl.settings import parse_settings, setting
from memrl.utils.files import expand_user

if TYPE_CHECKING:
    from matplotlib.figure import Figure

StrPath = str | os.PathLike[str]
XAxis = Literal["steps", "time"]
ExtraColumns = Mapping[str, Callable[[Group], str]]  # heading -> function that formats a group's cell

_ONE_DECIMAL_SCALE = 10  # the smallest `scale` for which `format_number` prints one decimal


@dataclass
class _CompareSettings:
    at: int = setting(1, "Training step whose evaluations are compared", low=1)


def compare(
    *runs: StrPath | Iterable[StrPath] | Mapping[str, StrPath | Iterable[StrPath]],
    out: StrPath | None = None,
    at: int | str | None = None,
) -> Comparison:
    """Group runs that differ only in seed, and compute statistics across the seeds.

    For example, `compare("runs/sweep", out="report")`. No checkpoint is loaded, and no code that a run names
    is imported.

    Args:
        *runs: Directories to search for runs at any depth, `Run` or `Sweep` objects, or iterables of these.
            A mapping `{name: directories}` labels the agents in those directories with `name`.
        out: If given, the directory to write the tables and plots to.
        at: Compare the evaluations at this step, such as `500_000` or `"500k"`, instead of the final ones.

    Returns:
        The comparison. Unfinished, corrupt and duplicate runs are excluded, and listed in its `notes`.

    Raises:
        InputError: A directory contains no run, no run can be compared, or `out` cannot be written.
    """
    step = None if at is None else _parse_step(at)
    output_directory = None if out is None else _parse_directory(out)
    display_names = _find_runs(runs)
    if not display_names:
        raise InputError("expected at least one run directory or directory of runs, got none")
    records = []
    load_notes = []
    for run_directory, display_name in display_names.items():
        try:
            record = load_run_record(run_directory)
        except InputError as error:
            load_notes.append(f"Left out {run_directory}: {error}.")
        else:
            record.settings[DISPLAY_NAME_KEY] = str(display_name or strip_directory(record.settings["agent"]))
            records.append(record)
    comparison = Comparison(records, load_notes, step)
    if output_directory:
        comparison.save(output_directory)
    return comparison


class Comparison:
    """Statistics, tables and plots of groups of runs. Create one with `memrl.compare`.

    `str(comparison)` formats the tables and the notes for a terminal.

    Args:
        records: The loaded runs.
        load_notes: A note for each run that could not be loaded.
        step: The step whose evaluations are compared, or None for the final evaluations.

    Attributes:
        groups: One group for each set of runs that differ only in seed. Each has `env`, `label`, `settings`,
            `runs`, `scores`, `steps` and `seconds`, and as `(value, low, high)`: `score.mean`,
            `score.median`, `score.iqm`, `success` and `failures`.
        atari: The human-normalized scores of the Atari groups and of published baselines.
        notes: The excluded runs, and caveats about the included ones.
    """

    def __init__(self, records: list[RunRecord], load_notes: list[str], step: int | None = None) -> None:
        self._records = records
        self._load_notes = load_notes
        self.step = step
        self.notes = list(load_notes)
        runs = _select_comparable_runs(records, step, self.notes)
        if not runs:
            message = f"no run can be compared. {self.notes[0].removesuffix('.')}"
            if len(self.notes) > 1:
                message += f" (and {len(self.notes) - 1} more)"
            raise InputError(escape_unprintable(message))
        self.groups = group_runs(runs, self.notes)
        self.atari = compute_atari_scores(self.groups, self.notes)

    def at(self, step: int | str) -> Comparison:
        """Return a comparison of the same runs by their evaluations at `step`, such as `"500k"`.

        Raises:
            InputError: No run has an evaluation at `step`.
        """
        return Comparison(self._records, self._load_notes, _parse_step(step))

    def group(self, label: str, env: str | None = None) -> Group:
        """Return one group.

        Args:
            label: The group's label, as in the Agent column.
            env: The group's task, as in the Env column. Required if `label` occurs on several tasks.

        Raises:
            InputError: No group matches, or several do.
        """
        group_by_env = {group.env: group for group in self.groups if group.label == label}
        if not group_by_env:
            raise make_unknown_name_error("label", label, {group.label for group in self.groups})
        if env is None and len(group_by_env) > 1:
            raise InputError(f"{label} ran on several envs; choose env= from {', '.join(group_by_env)}")
        if env is not None and env not in group_by_env:
            raise make_unknown_name_error("env", env, group_by_env)
        return group_by_env[env or next(iter(group_by_env))]

    def curve(self, label: str, measure: Measure = "return", env: str | None = None) -> Curve | None:
        """Return the data behind one line of a plot.

        Args:
            label: See `group`.
            measure: `"return"` for training returns, `"failures"` for cumulative training failures, or
                `"evaluation"` for evaluation returns.
            env: See `group`.

        Returns:
            A curve with `steps` and `seconds` of shape [points] and `values` of shape [seeds, points], or
            None if the runs did not record `measure`.
        """
        group = self.group(label, env)
        _check_choice("measure", measure, Measure)
        return compute_curve(group, measure)

    def plot(self, *measures: Measure, against: XAxis = "steps") -> Figure:
        """Plot each group's mean curve and confidence band, with one panel per env and measure.

        Args:
            *measures: Any of `"return"`, `"failures"` and `"evaluation"`. The default is `"return"`.
            against: The x axis, `"steps"` or `"time"`.

        Returns:
            A matplotlib figure.
        """
        from memrl.comparison.plots import plot_curves  # matplotlib is slow to import

        for measure in measures:
            _check_choice("measure", measure, Measure)
        _check_choice("axis", against, XAxis)
        return plot_curves(self.groups, measures or ["return"], against)

    def table(self, extra: ExtraColumns | None = None) -> Table:
        """Return the main table, with one row per group.

        Args:
            extra: Additional columns. Maps each heading to a function from a group to the text of its cell.
        """
        scale_by_env: dict[str, float] = {}  # all scores of an env get the same number of decimals
        for group in self.groups:
            scale_by_env[group.env] = max(scale_by_env.get(group.env, 0), abs(group.score.mean.value))
        has_failures = any(group.failures.value for group in self.groups)
        rows = []
        for group in self.groups:
            scale = scale_by_env[group.env]
            failures = format_estimate(group.failures, max(_ONE_DECIMAL_SCALE, group.failures.value))
            row = {
                "Env": group.env,
                "Agent": group.label,
                "Seeds": str(len(group.runs)),
                "Steps": f"{group.steps:,}",
                "Mean return": format_estimate(group.score.mean, scale),
                "Median": format_estimate(group.score.median, scale),
                "IQM": format_estimate(group.score.iqm, scale),
                "Success": format_estimate(group.success, percent=True),
                "Failures": failures if has_failures else "",
                "Seconds": format_number(group.seconds, max(_ONE_DECIMAL_SCALE, group.seconds)),
            }
            for heading, format_cell in (extra or {}).items():
                row[heading] = format_cell(group)
            rows.append(row)
        return Table(rows)

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of comparison.csv, one per group, with numbers unformatted."""
        return [
            {
                "env": group.env,
                "agent": group.label,
                "seeds": len(group.runs),
                "scored_by": "evaluation" if group.is_evaluated else "training",
                "steps": group.steps,
                "seconds": group.seconds,
                **make_estimate_columns("return_mean", group.score.mean),
                **make_estimate_columns("return_median", group.score.median),
                **make_estimate_columns("return_iqm", group.score.iqm),
                **make_estimate_columns("success_rate", group.success),
                **make_estimate_columns("failures", group.failures),
            }
            for group in self.groups
        ]

    def markdown(self, extra: ExtraColumns | None = None) -> str:
        """Return all tables and the notes in Markdown.

        Args:
            extra: Additional columns of the main table. See `table`.
        """
        blocks = [f"{title}:\n\n{table.markdown()}" for title, table in self._build_tables(extra).items()]
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self.notes)
        return "\n\n".join([*blocks, notes]).rstrip()

    def save(self, out: StrPath) -> list[Path]:
        """Write the tables and plots, replacing the unmodified files of an earlier comparison.

        Args:
            out: The output directory. It is created if it does not exist.

        Returns:
            The paths written.

        Raises:
            InputError: `out` is not writable, or writing would overwrite any other file.
        """
        from memrl.comparison.plots import render_png

        atari_rows = [score.to_csv_row() for score in self.atari]
        contents = {
            "comparison.md": f"{self.markdown()}\n".encode(),
            "comparison.csv": format_csv(self.rows()).encode(),
            "runs.csv": format_csv(self._build_run_rows()).encode(),
            "atari.csv": format_csv(atari_rows).encode() if atari_rows else None,
        }
        for measure in get_args(Measure):
            has_plot = measure != "evaluation" or any(compute_curve(group, measure) for group in self.groups)
            for x_axis in get_args(XAxis):
                image = render_png(self.plot(measure, against=x_axis)) if has_plot else None
                contents[f"{measure}_{x_axis}.png"] = image
        return write_report(_parse_directory(out), contents)

    def __str__(self) -> str:
        blocks = [f"{title}\n{table}" for title, table in self._build_tables().items()]
        notes = "\n".join(map(escape_unprintable, self.notes))
        return "\n\n".join([*blocks, notes]).rstrip()

    def _build_run_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "env": group.env,
                "agent": group.label,
                "seed": run.seed,
                "steps": result.steps,
                "seconds": result.seconds,
                "return": result.score,
                "success_rate": result.success,
                "failures": result.failures,
                "run": str(run.path),
            }
            for group in self.groups
            for run, result in zip(group.runs, group.results, strict=True)
        ]

    def _build_tables(self, extra: ExtraColumns | None = None) -> dict[str, Table]:
        """Return the main table and any Atari tables, by title."""
        if not any(group.is_evaluated for group in self.groups):
            title = "End of training"
        elif self.step is None:
            title = "Final evaluation"
        else:
            title = f"Evaluation at step {self.step:,}"
        if any(len(group.runs) > 1 for group in self.groups):
            title += ", with 95% bootstrap intervals across seeds"
        return {title: self.table(extra)} | build_atari_tables(self.atari)


def _find_runs(sources: Iterable[Any]) -> dict[Path, str | None]:
    """Return the user's name for the agent, or None, by run directory. A run found twice is listed once."""
    display_names = {}
    resolved_directories = set()
    for source in sources:
        named_sources = source.items() if isinstance(source, Mapping) else [(None, source)]
        for display_name, directories in named_sources:
            for root in _list_directories(directories):
                for run_directory in find_run_directories(root):
                    if run_directory.resolve() not in resolved_directories:
                        resolved_directories.add(run_directory.resolve())
                        display_names[run_directory] = display_name
    return display_names


def _list_directories(source: Any) -> list[Path]:
    """Convert a path, a `Run`, a `Sweep` or an iterable of these to a list of paths."""
    if isinstance(source, str | os.PathLike):
        return [_parse_directory(source)]
    if hasattr(source, "path"):  # not `isinstance`, because importing `Run` imports torch
        return [source.path]
    return [directory for item in source for directory in _list_directories(item)]


def _select_comparable_runs(records: list[RunRecord], step: int | None, notes: list[str]) -> list[RunRecord]:
    """Return the runs that have a result at `step`, or a final one if it is None, and note the others."""
    runs = []
    for record in records:
        run = record
        if step is not None:
            truncated_run = record.truncate_at(step)
            if truncated_run is None:
                notes.append(f"Left out {record.path}: {_describe_missing_evaluation(record, step)}.")
                continue
            run = truncated_run
        if not run.is_finished:
            notes.append(
                f"Left out {run.path}: unfinished, at step {run.steps:,} of {run.settings['steps']:,}."
            )
        elif not run.result:
            notes.append(f"Left out {run.path}: it has neither a final evaluation nor a complete episode.")
        else:
            if not record.is_finished:
                notes.append(f"{run.path} is unfinished, but has reached step {step:,}.")
            runs.append(run)
    return runs


def _describe_missing_evaluation(record: RunRecord, step: int) -> str:
    description = f"no evaluation at step {step:,}"
    if record.all_evaluations:
        nearest = min(record.all_evaluations, key=lambda result: abs(result.steps - step))
        description += f"; its nearest is at {nearest.steps:,}"
    return description


def _parse_step(at: int | str) -> int:
    return parse_settings(_CompareSettings, {"at": at}).at


def _parse_directory(directory: StrPath) -> Path:
    if not os.fspath(directory):
        raise InputError("a directory name is empty")
    return expand_user(directory)


def _check_choice(parameter: str, value: Any, literal_type: Any) -> None:
    if value not in get_args(literal_type):
        raise make_unknown_name_error(parameter, str(value), get_args(literal_type))
