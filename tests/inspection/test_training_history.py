import numpy as np
from helpers.inspection import MFEC_ON_COLOR_ENV

from memrl.inspection.training_history import TrainingHistory


def test_training_history_without_replay_dates_from_newest_entry(train):
    run = train(f"{MFEC_ON_COLOR_ENV} steps=30")
    run.agent.replay = None
    history = TrainingHistory(run)
    # Five episodes take 7 IDs each, and the last ID is a final observation, which has no entry.
    assert history.newest_id == 33
    assert not history.is_stored(np.arange(34)).any()
