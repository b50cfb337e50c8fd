import dataclasses

import numpy as np
from helpers.inspection import hash_files

import memrl


def test_loaded_replay_reads_frames_from_checkpoint_without_modifying_it(train):
    run = train("agent=mfec env=helpers.components:Corridor env.stack=3 env.count=1 steps=40")
    ids = np.arange(40)
    expected_observations = run.agent.replay.observations(ids)
    expected_files = hash_files(run.path)

    replay = memrl.load(run.path, trust=True).agent.replay
    assert np.array_equal(replay.observations(ids), expected_observations)
    assert not replay.columns["frame"].any()

    step = dataclasses.replace(memrl.Step.start(expected_observations[:1] + 1), id=np.array([100]))
    replay.write(step, np.array([0]), dataclasses.replace(step, id=np.array([101])))
    assert np.array_equal(replay.observations(ids), expected_observations)
    assert hash_files(run.path) == expected_files
