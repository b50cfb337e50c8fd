from importlib.resources import files

import pytest
from helpers.comparison import read_csv_rows

import memrl


def make_atari_settings(game, sticky=0.0):
    return {"name": "atari", "game": game, "sticky": sticky}


@pytest.fixture
def comparison(write_run, runs_directory):
    """Seed 0 scores as random play. Seed 1 has a normalized score of 1 on Pong and 3 on Kangaroo."""
    for seed, (pong_score, kangaroo_score) in enumerate([(-20.7, 52.0), (14.6, 52 + 3 * 2983.0)]):
        write_run(seed, pong_score, env=make_atari_settings("pong"))
        write_run(seed, kangaroo_score, env=make_atari_settings("kangaroo"))
        write_run(seed, 700.0, env=make_atari_settings("pooyan"))
    write_run(0, 14.6, env=make_atari_settings("pong", sticky=0.25))
    write_run(0, 9.0, env=make_atari_settings("tetris"))
    return memrl.compare(runs_directory)


def test_atari_scores_are_human_normalized(comparison):
    scores = {(row.games, row.sticky): row.normalised for row in comparison.atari if not row.published}
    assert scores[("pong",), 0].mean == pytest.approx((0.5, 0, 1))
    assert scores[("pong",), 0.25].mean.value == pytest.approx(1)
    assert scores[("kangaroo", "pong"), 0].mean == pytest.approx((1, 0, 2))
    assert scores[("pooyan",), 0] is None
    assert comparison.notes[0].endswith("pooyan, tetris.")


def test_atari_scores_include_baselines_published_on_same_games(comparison):
    baselines = {row.label: row for row in comparison.atari if row.published and len(row.games) == 2}
    assert baselines["NEC"].normalised.mean.value == pytest.approx((41.1 / 35.3 + 2437.1 / 2983) / 2)
    assert baselines["NEC"].steps == 2_500_000
    assert baselines["SPR"].steps == 100_000
    assert "Dopamine DQN" not in baselines  # it has no score on Pong
    assert "| Published | DER | 100,000 | 0.0 | 0.04 | 0.24 |" in comparison.markdown()


def test_atari_scores_reproduce_published_atari_100k_medians(write_run, runs_directory):
    for row in read_csv_rows(files("memrl.comparison") / "atari_reference.csv"):
        if row["in_atari100k"] == "1":
            write_run(env=make_atari_settings(row["game"]))
    aggregates = [score for score in memrl.compare(runs_directory).atari if len(score.games) == 26]
    medians = {score.label: round(score.normalised.median.value, 3) for score in aggregates}
    assert medians["DER"] == 0.161
    assert medians["BBF"] == 0.917
