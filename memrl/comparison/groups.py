"""Groups runs that differ only in seed."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import cast

from memrl.comparison.labels import (
    DISPLAY_NAME_KEY,
    Settings,
    build_agent_labels,
    build_task_labels,
    group_by,
    select_agent_settings,
    select_task_settings,
    to_canonical_json,
)
from memrl.comparison.run_loader import RunRecord, RunResult
from memrl.comparison.statistics import Estimate, Statistics, bootstrap_over_seeds

_MAX_LISTED_RUNS = 5  # in a note about included runs; runs.csv lists them all


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only in seed: one row of a comparison.

    Attributes:
        env: The label of the task.
        label: The label of the agent.
        settings: The shared settings that can affect results, with keys as on the command line.
        runs: One record per seed, in seed order, each with a `path` and a `seed`.
    """

    env: str
    label: str
    settings: Settings
    runs: list[RunRecord]

    @property
    def results(self) -> list[RunResult]:
        """The result of each seed."""
        return [cast(RunResult, run.result) for run in self.runs]

    @property
    def is_evaluated(self) -> bool:
        """True if the scores come from evaluations, False if they come from training episodes."""
        return self.results[0].evaluation is not None

    @property
    def scores(self) -> list[float]:
        """The mean return of each seed."""
        return [result.score for result in self.results]

    @cached_property
    def score(self) -> Statistics:
        """The `mean`, `median` and `iqm` of `scores`, each as `(value, low, high)`."""
        return bootstrap_over_seeds(self.scores)

    @cached_property
    def success(self) -> Estimate | None:
        """The mean success rate, or None unless every seed has one."""
        success_rates = [result.success for result in self.results if result.success is not None]
        return bootstrap_over_seeds(success_rates).mean if len(success_rates) == len(self.runs) else None

    @cached_property
    def failures(self) -> Estimate:
        """The mean number of training failures."""
        return bootstrap_over_seeds([result.failures for result in self.results]).mean

    @property
    def steps(self) -> int:
        """The training step at which the runs are scored."""
        return self.results[0].steps

    @property
    def seconds(self) -> float:
        """The mean training time."""
        return fmean(result.seconds for result in self.results)


def group_runs(runs: list[RunRecord], notes: list[str]) -> list[Group]:
    """Group and label runs.

    Args:
        runs: Runs that have a `result`.
        notes: Receives notes on duplicate seeds, missing evaluations and values omitted from labels.

    Returns:
        The groups. Tasks and agents are in the order of `runs`, and an agent's variants in natural order.
    """
    task_labels = build_task_labels([select_task_settings(run.settings) for run in runs])
    agent_labels = build_agent_labels([select_agent_settings(run.settings) for run in runs], notes)

    def get_labels(settings: Settings) -> tuple[str, str]:
        task_label = task_labels[to_canonical_json(select_task_settings(settings))]
        agent_label = agent_labels[to_canonical_json(select_agent_settings(settings))]
        return task_label, agent_label

    step_budgets = defaultdict(set)
    for run in runs:
        step_budgets[get_labels(run.settings)].add(run.settings["steps"])

    groups = []
    for members in group_by(runs, lambda run: (to_canonical_json(run.settings), run.has_final_evaluation)):
        settings = members[0].settings
        env, label = get_labels(settings)
        # Tables have a Steps column, so a label has the steps only if it would otherwise be ambiguous.
        if len(step_budgets[env, label]) > 1:
            label += f" steps={settings['steps']}"
        if not members[0].has_final_evaluation:
            label += " (training)"
        seeds = _drop_duplicate_seeds(members, notes)
        groups.append(Group(env, label, settings, seeds))
        runs_without_curve = [run for run in seeds if not run.evaluations]
        if 0 < len(runs_without_curve) < len(seeds):
            paths = _format_paths(runs_without_curve)
            notes.append(f"Not in the evaluation curves, since they have no periodic evaluations: {paths}.")

    unevaluated_runs = [run for group in groups if not group.is_evaluated for run in group.runs]
    if unevaluated_runs:
        notes.append(
            "Rows marked (training) have no final evaluation, and score the training episodes of the last "
            f"tenth of the steps: {_format_paths(unevaluated_runs)}."
        )
    return _sort_groups(groups)


def _drop_duplicate_seeds(runs: list[RunRecord], notes: list[str]) -> list[RunRecord]:
    run_by_seed: dict[int, RunRecord] = {}
    for run in sorted(runs, key=lambda run: run.seed):
        if run.seed in run_by_seed:
            notes.append(f"Left out {run.path}: the same settings and seed as {run_by_seed[run.seed].path}.")
        else:
            run_by_seed[run.seed] = run
    return list(run_by_seed.values())


def _format_paths(runs: list[RunRecord]) -> str:
    text = ", ".join(str(run.path) for run in runs[:_MAX_LISTED_RUNS])
    if len(runs) > _MAX_LISTED_RUNS:
        text += f" and {len(runs) - _MAX_LISTED_RUNS} more"
    return text


def _sort_groups(groups: list[Group]) -> list[Group]:
    env_order = list(dict.fromkeys(group.env for group in groups))
    agent_order = list(dict.fromkeys(group.settings[DISPLAY_NAME_KEY] for group in groups))
    return sorted(
        groups,
        key=lambda group: (
            env_order.index(group.env),
            agent_order.index(group.settings[DISPLAY_NAME_KEY]),
            _make_natural_sort_key(group.label),
        ),
    )


def _make_natural_sort_key(label: str) -> list[str | float]:
    """Parse each number that follows `=`, so that `rate=2` sorts before `rate=10`."""
    parts = re.split(r"(?<==)(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
