import shutil

import pytest
import yaml
from helpers.comparison import list_labels
from helpers.runs import FORMAT_1_DIRECTORY, FORMAT_1_NAMES

import memrl
from memrl.configuration.run_config import Config


def test_group_pools_seeds_and_uses_final_evaluation(write_run, runs_directory):
    for seed, score in enumerate([1.0, 2.0, 9.0]):
        ignored = {"threads": seed + 1, "device": f"cuda:{seed}", "log_every": seed, "env": {"threads": seed}}
        write_run(seed, score, evaluations=[(500, 99.0)], name=f"a/b{2 - seed}/c", **ignored)
    (runs_directory / "configs").mkdir()
    (runs_directory / "configs/config.yaml").write_text("another: program")
    (runs_directory / "a/loop").symlink_to(runs_directory)

    comparison = memrl.compare(runs_directory, runs_directory / "a/../a/b0/c")

    (group,) = comparison.groups
    assert comparison.notes == []
    assert group.env == "CartPole-v1"
    assert group.label == "dqn"
    assert group.scores == [1, 2, 9]
    assert group.score.mean == (4, 1, 9)
    assert group.score.median.value == 2
    assert group.success.value == pytest.approx(0.1)
    assert group.failures.value == 2
    assert group.steps == 1000
    assert group.seconds == 10
    assert "4.00 (1.00 to 9.00)" in str(comparison)


def test_group_excludes_duplicate_seed(write_run, runs_directory):
    first = write_run(0, 1.0)
    duplicate = write_run(0, 5.0, threads=2)
    comparison = memrl.compare(runs_directory)
    assert comparison.groups[0].score.mean == (1, None, None)
    assert comparison.notes == [f"Left out {duplicate}: the same settings and seed as {first}."]


def test_group_runs_never_pools_different_envs(write_run, runs_directory):
    for seed, env in enumerate([{"options": {}}, {"options": {"g": 2}}, {"id": "Acrobot-v1", "options": {}}]):
        write_run(seed, env=env)
    envs = [group.env for group in memrl.compare(runs_directory).groups]
    assert envs == ["CartPole-v1 options={}", 'CartPole-v1 options={"g": 2}', "Acrobot-v1"]


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_group_runs_pools_format_1_and_current_format(tmp_path, name):
    old_run = FORMAT_1_DIRECTORY / name
    new_run = shutil.copytree(old_run, tmp_path / name, ignore=shutil.ignore_patterns("checkpoints"))
    config = Config.from_overrides(None, None, {"config": str(old_run), "seed": 1000})
    (new_run / "config.yaml").write_text(config.to_yaml())
    assert yaml.safe_load(config.to_yaml())["format"] > 1

    (group,) = memrl.compare(old_run, new_run).groups

    assert [run.path for run in group.runs] == [old_run, new_run]


def test_group_runs_separates_run_that_lacks_a_setting(write_run, runs_directory):
    write_run(0, agent={"name": "mine.py:Mine"})
    write_run(1, agent={"name": "mine.py:Mine", "bonus": 1})
    comparison = memrl.compare(runs_directory)
    assert list_labels(comparison) == ["mine.py:Mine bonus=1", "mine.py:Mine bonus=unset"]
    assert [len(group.runs) for group in comparison.groups] == [1, 1]


def test_group_runs_separates_format_1_baseline_from_later_variant(tmp_path):
    """These two runs predate `agent.memories` and MFEC's `agent.encoder`."""
    variants = {"dnc": {"agent.memories.extra": "gru"}, "mfec": {"agent.encoder": "tiny"}}
    for name, overrides in variants.items():
        shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / name)
        new_run = shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / f"{name}-variant")
        config = Config.from_overrides(None, None, {"config": str(new_run), "seed": 1, **overrides})
        (new_run / "config.yaml").write_text(config.to_yaml())
    labels = [label.removesuffix(" (training)") for label in list_labels(memrl.compare(tmp_path))]
    assert labels == ["dnc memories=extra", "dnc memories=none", "mfec encoder=fixed", "mfec encoder=tiny"]


def test_group_runs_separates_unevaluated_runs_and_excludes_unfinished(write_run, runs_directory):
    write_run(0, 1.0)
    stopped = write_run(1, 50.0, trained_steps=500)
    unevaluated = write_run(2, None)
    without_summary = write_run(3)
    (without_summary / "summary.json").unlink()
    without_episodes = write_run(4, None, episodes=[])

    comparison = memrl.compare(runs_directory)

    assert {group.label: group.scores for group in comparison.groups} == {"dqn": [1], "dqn (training)": [5]}
    assert comparison.group("dqn (training)").success.value == 0.5
    assert [row["scored_by"] for row in comparison.rows()] == ["evaluation", "training"]
    text = str(comparison)
    assert f"{stopped}: unfinished, at step 500 of 1,000" in text
    assert f"{without_summary}: unfinished" in text
    assert f"{without_episodes}: it has neither" in text
    assert f"last tenth of the steps: {unevaluated}" in text
