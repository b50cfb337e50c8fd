"""Run directories that a release wrote. Never regenerate them: a change that breaks one needs a migration."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers.runs import FORMAT_1_DIRECTORY, FORMAT_1_NAMES, read_files
from memrl.agents.ppo import RecurrentPPO

import memrl
from memrl.checkpoint import storage
from memrl.checkpoint.migrations import OPTIONAL_KEY, migrate_state
from memrl.training.collector import Collector


def copy_run(name, directory):
    return shutil.copytree(FORMAT_1_DIRECTORY / name, directory / name)


def edit_agent_members(run_directory, edit):
    checkpoint_directory = storage.list_checkpoints(run_directory)[-1]
    (checkpoint_directory / "checksums.json").unlink()
    state = json.loads((checkpoint_directory / "state.json").read_text())
    edit(state["parts"]["agent"]["part"])
    (checkpoint_directory / "state.json").write_text(json.dumps(state))


# Entries for each action, and the values of step 100, as the release read them.
EPISODIC_VALUES = {
    "nec": ([60, 20, 20], [-0.0138357, -0.0284508, -0.0349051]),
    "nec_paper": ([44, 46], [12.91777, 13.97226]),
    "mfec": ([31, 34], [17.0, 16.90909]),
}


@pytest.mark.parametrize("name", EPISODIC_VALUES)
def test_migration_of_episodic_agent(name, tmp_path, read_csv_rows):
    run_directory = copy_run(name, tmp_path)
    (sizes, values), episodes = EPISODIC_VALUES[name], read_csv_rows(run_directory)
    run = memrl.load(run_directory, device="cpu")
    assert (run.agent.steps, len(run.agent.replay), run.agent.memory.sizes) == (120, 126, sizes)
    assert run.agent.memory(run.agent.key_encoder.encode_steps(np.array([100])))[0].tolist() == pytest.approx(
        values, rel=1e-3
    )
    assert run.evaluate(2).length_mean > 8

    resumed = memrl.resume(run_directory, steps=300, quiet=True)
    assert resumed.summary["steps"] == 300
    assert len(resumed.agent.memory) > sum(sizes)
    assert read_csv_rows(run_directory)[: len(episodes)] == episodes
    assert len(read_csv_rows(run_directory)) > len(episodes)
    assert [row["step"] for row in read_csv_rows(run_directory, "evaluations.csv")] == [
        "60",
        "120",
        "180",
        "240",
        "300",
    ]


# The values at the second step of one seeded episode, as the release computed them.
WORKING_MEMORY_VALUES = {
    "neural_map": [0.3323748, 0.3446582, 0.3229671],
    "dnc": [0.3358020, 0.3368478, 0.3273503],
    "frmqn": [-0.2570218, -0.1685259, -0.1059350],
}


@pytest.mark.parametrize("name", WORKING_MEMORY_VALUES)
def test_migration_of_working_memory(name, tmp_path, read_csv_rows):
    run_directory = copy_run(name, tmp_path)
    run, episodes = memrl.load(run_directory, device="cpu"), read_csv_rows(run_directory)
    runner = memrl.Episodes(run.config.env_class(run.config.env), 2, 0)
    collector = Collector(run.agent, runner, np.random.default_rng(0))
    values = [collector.collect_step(training=False)[1].values[0] for _ in range(2)][-1]
    assert values.tolist() == pytest.approx(WORKING_MEMORY_VALUES[name], abs=1e-5)

    assert memrl.resume(run_directory, steps=300, quiet=True).summary["steps"] == 300
    assert read_csv_rows(run_directory)[: len(episodes)] == episodes
    assert len(read_csv_rows(run_directory)) > len(episodes)


# The dangers near step 18, and that step's penalised reward, as the release computed them.
DANGER_VALUES = {
    "ddn_dnd": ([0.6662677, 0.8186754], 0.9270114),
    "ddn_network": ([0.4821196, 0.4736791], 0.95),
}


@pytest.mark.parametrize("name", DANGER_VALUES)
def test_migration_of_danger_estimator(name, tmp_path, read_csv_rows):
    run_directory = copy_run(name, tmp_path)
    agent, episodes, ids = (
        memrl.load(run_directory, device="cpu").agent,
        read_csv_rows(run_directory),
        np.array([18]),
    )
    dangers = agent.danger.read(agent.replay.observations(ids) + 0.01).value[0]
    assert dangers.tolist() == pytest.approx(DANGER_VALUES[name][0], abs=1e-4)
    assert agent.rewards(ids)[0] == pytest.approx(DANGER_VALUES[name][1])

    assert memrl.resume(run_directory, steps=300, quiet=True).summary["steps"] == 300
    assert read_csv_rows(run_directory)[: len(episodes)] == episodes
    assert len(read_csv_rows(run_directory)) > len(episodes)


# The action and its value at one position, as the release computed them.
CONTINUOUS_VALUES = {
    "ddpg": [-0.000714649, 0.004582485, 0.002954826],
    "sgdpg": [0.002987034, -0.002752191, 0.001618487],
}


@pytest.mark.parametrize("name", CONTINUOUS_VALUES)
def test_migration_of_continuous_agent(name, tmp_path, read_csv_rows):
    run_directory = copy_run(name, tmp_path)
    explanation, episodes = (
        memrl.load(run_directory, device="cpu").explain([0.1, 0.2]),
        read_csv_rows(run_directory),
    )
    assert [*explanation.action, explanation.expected_return] == pytest.approx(
        CONTINUOUS_VALUES[name], rel=1e-3
    )

    assert memrl.resume(run_directory, steps=300, quiet=True).summary["steps"] == 300
    assert read_csv_rows(run_directory)[: len(episodes)] == episodes
    assert len(read_csv_rows(run_directory)) > len(episodes)


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_migration_is_in_memory_and_resume_writes_format_2(name, tmp_path):
    run_directory = copy_run(name, tmp_path)
    files = read_files(run_directory)
    run = memrl.load(run_directory, device="cpu")
    assert read_files(run_directory) == files

    memrl.resume(
        run_directory, steps=run.agent.steps + 1, device="cpu", eval_every=0, eval_episodes=0, quiet=True
    )
    checkpoint = storage.load_latest_checkpoint(run_directory)
    assert checkpoint.saved_format == 2
    assert OPTIONAL_KEY not in json.dumps(checkpoint.parts)
    assert yaml.safe_load((run_directory / "config.yaml").read_text())["format"] == 2


def test_migration_renames_polyak_to_tau(tmp_path):
    config_file = copy_run("ddpg", tmp_path) / "config.yaml"
    config = yaml.safe_load(config_file.read_text())
    config["agent"]["polyak"] = 0.25
    config_file.write_text(yaml.safe_dump(config))
    assert memrl.load(config_file.parent, device="cpu").config.agent.tau == 0.25
    assert memrl.config(config=config_file.parent).agent.tau == 0.25


def test_migration_rejects_custom_setting_named_tau(tmp_path):
    config_file = copy_run("ddpg", tmp_path) / "config.yaml"
    config_file.write_text(config_file.read_text().replace("  polyak:", "  tau: 0.9\n  polyak:"))
    with pytest.raises(memrl.InputError, match="defines tau, which is now memrl's name for polyak"):
        memrl.load(config_file.parent, device="cpu")


@pytest.mark.parametrize(
    "names",
    [
        ("clock", "entries"),
        ("held", "trace"),
        ("held", "memory"),
        ("sizes", "episodes", "failures", "recent"),
    ],
)
def test_migration_preserves_custom_names_that_builtin_classes_also_had(names):
    custom = (
        {
            "part": dict.fromkeys(names, 0),
        },
        {"dict": [[name, 0] for name in names]},
    )
    state = {"format": 1, "parts": {"agent": {"part": {"custom": {"tuple": list(custom)}}}}}
    assert migrate_state(copy.deepcopy(state), Path()) == state["parts"]


class CustomPPO(RecurrentPPO):
    pass


def test_migration_accepts_late_member_only_for_custom_agent(tmp_path):
    run_directory = copy_run("ppo_lstm", tmp_path)
    edit_agent_members(run_directory, lambda members: members.update(last_loss=0.5))
    with pytest.raises(memrl.InputError, match=r"unexpected member agent\.last_loss"):
        memrl.load(run_directory, device="cpu")
    config_file = run_directory / "config.yaml"
    config_file.write_text(config_file.read_text().replace("name: ppo_lstm", f"name: {__name__}:CustomPPO"))
    assert memrl.load(run_directory, device="cpu", trust=True).agent.last_loss == 0.5


def test_migration_does_not_hide_missing_member(tmp_path):
    run_directory = copy_run("ppo_lstm", tmp_path)
    edit_agent_members(run_directory, lambda members: members.pop("steps"))
    with pytest.raises(memrl.InputError, match=r"missing member agent\.steps"):
        memrl.load(run_directory, device="cpu")
