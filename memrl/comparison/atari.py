"""Human-normalized Atari scores, next to published baselines on the same games."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from memrl.comparison.groups import Group
from memrl.comparison.labels import (
    Settings,
    build_task_labels,
    group_by,
    select_task_settings,
    to_canonical_json,
)
from memrl.comparison.setting_names import (
    ATARI_100K_PROTOCOL,
    ATARI_ENV,
    ATARI_GAME_KEY,
    ATARI_STICKY_KEY,
    EVAL_TRAJECTORY_FOLLOWING_KEYS,
)
from memrl.comparison.statistics import Statistics, bootstrap_over_games, bootstrap_over_seeds
from memrl.comparison.tables import Table, format_estimate, make_estimate_columns


class _AgentInfo(NamedTuple):
    label: str
    steps: int
    sticky: float | None
    published: bool = True


# By column of atari_reference.csv. A step is four frames.
_BASELINES = {
    "der_100k": _AgentInfo("DER", steps=100_000, sticky=0.0),
    "spr_100k": _AgentInfo("SPR", steps=100_000, sticky=0.0),
    "efficientzero_100k": _AgentInfo("EfficientZero", steps=100_000, sticky=0.0),
    "bbf_100k": _AgentInfo("BBF", steps=100_000, sticky=0.0),
    "nec_10m": _AgentInfo("NEC", steps=2_500_000, sticky=0.0),
    "mfec_10m": _AgentInfo("MFEC", steps=2_500_000, sticky=0.0),
    "dqn_10m": _AgentInfo("DQN", steps=2_500_000, sticky=0.0),
    "prioritised_10m": _AgentInfo("Prioritised replay", steps=2_500_000, sticky=0.0),
    "a3c_10m": _AgentInfo("A3C", steps=2_500_000, sticky=0.0),
    "dopamine_dqn_sticky_1m": _AgentInfo("Dopamine DQN", steps=250_000, sticky=0.25),
    "dopamine_dqn_sticky_10m": _AgentInfo("Dopamine DQN", steps=2_500_000, sticky=0.25),
}


@dataclass(frozen=True)
class AtariScore:
    """One agent's score on one game, or aggregated over several: a row of atari.csv.

    Attributes:
        games: The games, in alphabetical order.
        label: The agent's label.
        published: True for a published baseline, False for the compared runs.
        steps: Training steps.
        sticky: The probability of a sticky action, or None if it is unknown.
        score: The raw mean return, or None for an aggregate over games.
        normalised: The human-normalized score, where 0 is random and 1 is human. None if the game has no
            published random and human scores.
    """

    games: tuple[str, ...]
    label: str
    published: bool
    steps: int
    sticky: float | None
    score: float | None
    normalised: Statistics | None

    def to_csv_row(self) -> dict[str, Any]:
        """Return the cells of atari.csv, by column."""
        row = vars(self) | {"games": " ".join(self.games)}
        del row["normalised"]
        estimates = self.normalised or (None, None, None)
        for name, estimate in zip(Statistics._fields, estimates, strict=True):
            row |= make_estimate_columns(f"normalised_{name}", estimate)
        return row


def normalize_scores(game: str, scores: list[float]) -> np.ndarray | None:
    """Return `(score - random) / (human - random)`, or None if the game has no published human score."""
    reference = _load_reference_scores().get(game, {})
    if "human" not in reference:
        return None
    return (np.array(scores) - reference["random"]) / (reference["human"] - reference["random"])


def compute_atari_scores(groups: list[Group], notes: list[str]) -> list[AtariScore]:
    """Score each Atari group, and each set of groups that differ only in the game.

    Args:
        groups: Groups on any envs. Only those on Atari are scored.
        notes: Receives notes on games that cannot be normalized and on departures from the usual protocol.

    Returns:
        The scores on single games, then the aggregates. Each set of games is followed by its baselines.
    """
    groups = [
        group for group in groups if group.settings["env"] == ATARI_ENV and ATARI_GAME_KEY in group.settings
    ]
    labels = _build_labels(groups)
    game_scores = {group: _score_groups(labels[group], [group]) for group in groups}
    scores = list(game_scores.values())
    normalized_groups = [group for group in groups if game_scores[group].normalised]
    for same_agent in group_by(normalized_groups, _make_cross_game_key):
        if len(same_agent) > 1:
            scores.append(_score_groups(labels[same_agent[0]], same_agent))

    unnormalized_games = sorted({score.games[0] for score in scores if not score.normalised})
    if unnormalized_games:
        game_names = ", ".join(unnormalized_games)
        notes.append(f"Not normalised, since they have no published random and human scores: {game_names}.")
    notes += _describe_protocol_departures(groups)

    scores_with_baselines = []
    for same_games in group_by(scores, lambda score: score.games):
        scores_with_baselines += same_games + _score_baselines(same_games[0].games)
    return scores_with_baselines


def build_atari_tables(scores: list[AtariScore]) -> dict[str, Table]:
    """Return, by title, a table with one column per game and a table of aggregates. Omit an empty table."""
    rows_by_title = {
        "Human-normalised score by game": _build_per_game_rows(scores),
        "Human-normalised score over games": _build_aggregate_rows(scores),
    }
    return {title: Table(rows) for title, rows in rows_by_title.items() if rows}


@cache
def _load_reference_scores() -> dict[str, dict[str, float]]:
    """Return the non-empty cells of atari_reference.csv, by game and column."""
    text = files(__package__).joinpath("atari_reference.csv").read_text(encoding="utf-8")
    rows = {row.pop("game"): row for row in csv.DictReader(text.splitlines())}
    return {game: {name: float(cell) for name, cell in row.items() if cell} for game, row in rows.items()}


def _omit_keys(settings: Settings, *keys: str) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def _build_labels(groups: list[Group]) -> dict[Group, str]:
    """Extend each label with the task settings that vary and have no column in the Atari tables."""
    protocols = {
        group: _omit_keys(select_task_settings(group.settings), ATARI_GAME_KEY, ATARI_STICKY_KEY)
        for group in groups
    }
    protocol_labels = build_task_labels(list(protocols.values()))
    return {
        group: group.label + protocol_labels[to_canonical_json(protocol)].removeprefix(ATARI_ENV)
        for group, protocol in protocols.items()
    }


def _make_cross_game_key(group: Group) -> tuple[str, bool]:
    return to_canonical_json(_omit_keys(group.settings, ATARI_GAME_KEY)), group.is_evaluated


def _describe_protocol_departures(groups: list[Group]) -> list[str]:
    notes = []
    for key, value in ATARI_100K_PROTOCOL.items():
        if any(group.settings.get(key, value) != value for group in groups):
            notes.append(f"Some Atari runs depart from the usual {key}={value}, unlike the published ones.")
    if any(all(group.settings.get(key) for key in EVAL_TRAJECTORY_FOLLOWING_KEYS) for group in groups):
        notes.append(
            "Some Atari runs replay their best training episodes in evaluation, unlike most published ones; "
            "agent.eval_retrace=false scores the memory's values alone."
        )
    return notes


def _score_groups(label: str, groups: list[Group]) -> AtariScore:
    agent = _AgentInfo(label, groups[0].steps, groups[0].settings.get(ATARI_STICKY_KEY), published=False)
    return _score_agent(agent, {str(group.settings[ATARI_GAME_KEY]): group.scores for group in groups})


def _score_baselines(games: tuple[str, ...]) -> list[AtariScore]:
    """Score each baseline that has a published result on all of `games`."""
    reference = _load_reference_scores()
    return [
        _score_agent(baseline, {game: [reference[game][column]] for game in games})
        for column, baseline in _BASELINES.items()
        if all(column in reference.get(game, {}) for game in games)
    ]


def _score_agent(agent: _AgentInfo, scores_by_game: dict[str, list[float]]) -> AtariScore:
    games = tuple(sorted(scores_by_game))
    normalized_by_game = [normalize_scores(game, scores_by_game[game]) for game in games]
    normalized = [scores for scores in normalized_by_game if scores is not None]
    if len(games) == 1:
        raw_mean = float(np.mean(scores_by_game[games[0]]))
        statistics = bootstrap_over_seeds(normalized[0]) if normalized else None
    else:
        raw_mean = None
        statistics = bootstrap_over_games(normalized)
    return AtariScore(games, agent.label, agent.published, agent.steps, agent.sticky, raw_mean, statistics)


def _format_agent_cells(score: AtariScore) -> dict[str, str]:
    sticky = "?" if score.sticky is None else str(score.sticky)
    return {"Agent": score.label, "Steps": f"{score.steps:,}", "Sticky": sticky}


def _build_per_game_rows(scores: list[AtariScore]) -> list[dict[str, str]]:
    baseline_order = [baseline.label for baseline in _BASELINES.values()]
    scores = sorted(scores, key=lambda score: baseline_order.index(score.label) if score.published else -1)
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for score in scores:
        if len(score.games) == 1 and score.normalised:
            cells = {"Source": "Published" if score.published else "These runs", **_format_agent_cells(score)}
            row = rows.setdefault(tuple(cells.values()), cells)
            row[score.games[0]] = format_estimate(score.normalised.mean, scale=1)
    return list(rows.values())


def _build_aggregate_rows(scores: list[AtariScore]) -> list[dict[str, str]]:
    rows = []
    for score in scores:
        if len(score.games) > 1 and score.normalised:
            row = {
                "Games": ", ".join(score.games),
                **_format_agent_cells(score),
                "Mean": format_estimate(score.normalised.mean, scale=1),
                "Median": format_estimate(score.normalised.median, scale=1),
                "IQM": format_estimate(score.normalised.iqm, scale=1),
            }
            if score.published:
                row["Agent"] += " (published)"
            rows.append(row)
    return rows
