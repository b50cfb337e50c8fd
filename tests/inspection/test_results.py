import shutil

import numpy as np
import pytest
import torch
from helpers.inspection import NEC_WITH_CUSTOM_MEMORY, hash_files
from helpers.runs import FORMAT_1_DIRECTORY

import memrl
from memrl.checkpoint.serialization import serialize_state


def test_explanation_has_evidence_for_each_action_value(train):
    run = train("agent=nec env=gym steps=600")
    replay = run.agent.replay
    observation = replay.observations(np.array([200]))[0] + 0.01
    explanation = run.explain(observation.tolist())
    evidence = explanation.memories["memory"]
    assert (evidence.weights * evidence.values).sum(1) == pytest.approx(explanation.values, rel=1e-5)
    assert explanation.action == explanation.values.argmax()
    assert "<iframe" in explanation._repr_html_()
    assert "retrieved={'memory': 32}" in repr(explanation)

    records = explanation.records()
    assert len(records) == 2 * 16
    for record in records:
        source = np.array([record["source"]])
        assert replay.get("action", source) == record["row"]
        assert np.array_equal(record["observation"], replay.observations(source)[0])
        key, query = run.agent.key_encoder.embed_observations(np.stack([record["observation"], observation]))
        assert record["distance"] == pytest.approx(torch.dist(key, query).item(), abs=1e-4)
        assert record["origin"] == "training"
        assert record["age"] == replay.newest - record["source"]


def test_explanation_records_items_of_custom_episodic_memory(train):
    run = train(NEC_WITH_CUSTOM_MEMORY)
    explanation = run.explain([0, 0.1, 0.05, -0.2])
    evidence = explanation.memories["memory"]
    assert (evidence.weights * evidence.values).sum(1) == pytest.approx(explanation.values, rel=1e-5)
    records = explanation.records()
    assert len(records) == 2 * 4
    for record in records:
        entries = run.agent.memory.get_entries(record["row"])
        assert record["value"] == entries.values[record["entry"]]
        assert record["source"] == entries.sources[record["entry"]]
        assert np.array_equal(
            record["observation"], run.agent.replay.observations(np.array([record["source"]]))[0]
        )


def test_explanation_records_sources_within_episode():
    run = memrl.load(FORMAT_1_DIRECTORY / "neural_map")
    episode = run.inspect(1, 5).episodes[0]
    explanation = run.explain([step.observation for step in episode], [step.pose for step in episode])
    records = [record for record in explanation.records() if record["origin"] == "episode"]
    assert records
    for record in records:
        assert np.array_equal(record["observation"], episode[-1 - record["age"]].observation)


@pytest.mark.parametrize("arguments", ["agent=nec agent.index=ivf", "agent=ddn_sdrl"])
def test_inspection_has_no_side_effects(train, tmp_path, arguments):
    run = train(f"{arguments} env=gym steps=600")
    expected_files = hash_files(run.path)
    expected_rng_state = torch.get_rng_state()
    expected_tree, expected_tensors = serialize_state(run.agent)
    expected_tensors = {name: tensor.clone() for name, tensor in expected_tensors.items()}

    run.inspect(1).save(tmp_path / "page.html")
    run.explain([0, 0, 0, 0])._repr_html_()

    tree, tensors = serialize_state(run.agent)
    assert hash_files(run.path) == expected_files
    assert torch.equal(torch.get_rng_state(), expected_rng_state)
    assert tree == expected_tree
    torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0, equal_nan=True)


def test_inspection_save_does_not_need_run_directory(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "dnc", tmp_path / "run")
    run = memrl.load(directory)
    assert run.env_is_as_trained
    assert not memrl.load(directory, {"env.length": 9}).env_is_as_trained
    shutil.rmtree(directory)
    unrelated_file = tmp_path / "page.partial"
    unrelated_file.write_text("my notes")
    assert run.inspect(1).save(tmp_path / "page.html").stat().st_size > 0
    assert unrelated_file.read_text() == "my notes"
