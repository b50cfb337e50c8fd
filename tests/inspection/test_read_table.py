import numpy as np
import pytest
from helpers.inspection import COLOR_ENV, NEC_WITH_CUSTOM_MEMORY

from memrl.inspection.read_table import ReadTable
from memrl.inspection.recording import record_episodes


def record_steps(run):
    return record_episodes(run, episodes=1, steps=6, seed=0)[0].recorded_steps


def encode_read(name, recorded_steps):
    data, _ = ReadTable(name, recorded_steps, action_count=2).encode()
    return data


@pytest.fixture
def custom_run(train):
    return train(f"agent=helpers.inspection:CustomReadsAgent {COLOR_ENV} env.count=1 steps=120")


def test_read_table_finds_dnd_under_any_name(custom_run):
    data = encode_read("danger", record_steps(custom_run))
    assert data["knnRule"] == {"kernel": "inverse", "delta": 1e-3, "neighbours": 3, "extraCount": 8}
    assert data["itemIds"]["shape"] == (7, 2, 3 + 8)
    assert data["projection"]["sample"]["shape"] == (120, 2)


def test_read_table_infers_no_role_from_name(custom_run):
    recorded_steps = record_steps(custom_run)
    assert encode_read("danger", recorded_steps)["shieldMargin"] is None
    assert not encode_read("route", recorded_steps)["selectsAction"]


def test_read_table_has_only_items_for_one_of_several_actions(custom_run):
    data = encode_read("route", record_steps(custom_run))
    assert data["itemIds"]["shape"] == (7, 1, 3)
    assert "knnRule" not in data
    assert "projection" not in data


def test_read_table_projects_single_action_memory_without_extra_neighbours(custom_run):
    data = encode_read("shared", record_steps(custom_run))
    assert data["knnRule"]["extraCount"] == 0
    assert data["itemIds"]["shape"] == (7, 1, 3)
    assert "projection" in data


def test_read_table_ignores_memory_whose_entries_were_removed(custom_run):
    recorded_steps = record_steps(custom_run)
    custom_run.agent.per_action.forget_before(np.iinfo(np.int64).max)
    assert "projection" not in encode_read("danger", recorded_steps)


def test_read_table_projects_custom_episodic_memory(train):
    run = train(NEC_WITH_CUSTOM_MEMORY)
    data = encode_read("memory", record_steps(run))
    assert data["providesActionValues"]
    assert data["projection"]["sample"]["shape"] == (len(run.agent.memory), 2)
    assert "knnRule" not in data
