import numpy as np
import pytest
from helpers.episodic import DDN_ON_RISKY_CHOICE

from memrl.safety.cache import DangerCache


def test_danger_cache_refresh_sample_updates_stale_dangers(train):
    agent = train("agent=ddn_sdrl env=gym steps=600 agent.replay=300").agent
    ids = np.arange(agent.replay.oldest, agent.replay.newest)
    current_dangers = agent.danger.read(agent.replay.observations(ids)).value.numpy()
    assert agent.danger_cache[ids] != pytest.approx(current_dangers, abs=1e-4)
    agent.danger_cache.refresh_sample(agent.rng, 5000)
    assert agent.danger_cache[ids] == pytest.approx(current_dangers, abs=1e-4)


def test_danger_cache_refreshes_old_steps_while_replay_buffer_grows(train, monkeypatch):
    refreshed_ids = []
    refresh_steps = DangerCache.refresh_steps

    def record_and_refresh(cache, ids):
        refreshed_ids.extend(ids)
        return refresh_steps(cache, ids)

    monkeypatch.setattr(DangerCache, "refresh_steps", record_and_refresh)
    train(f"{DDN_ON_RISKY_CHOICE} steps=1280 agent.refresh=1 agent.learn_from=1M")
    assert min(refreshed_ids[-200:]) < 200
