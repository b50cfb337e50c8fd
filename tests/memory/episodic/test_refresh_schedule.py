import numpy as np
from gymnasium import spaces
from helpers.episodic import NEC_WITH_LEARNED_KEYS

import memrl
from memrl.learners.episodic_control import EpisodicAgent
from memrl.memory.episodic.refresh_schedule import RefreshSchedule


def test_refresh_schedule_interval_grows_until_replay_buffer_is_full():
    replay = memrl.Replay(memrl.EnvSpec(memrl.ObservationSpec((1,), "float32"), spaces.Discrete(1)), 400)
    schedule = RefreshSchedule(memrl.DND(1), replay, env_count=1, min_interval=100, growth=0.5)
    refresh_steps = []
    for steps in range(1000):
        if schedule.is_due(steps):
            schedule.schedule_next_refresh(steps)
            refresh_steps.append(steps)
    assert refresh_steps == [100, 200, 300, 450, 650, 850]


def test_refresh_schedule_evicts_entries_before_their_steps_expire(train, monkeypatch):
    observe = EpisodicAgent.observe

    def observe_and_check(agent, *transition):
        observe(agent, *transition)
        for action in range(2):
            entries = agent.memory.get_entries(action)
            ids = np.concatenate([entries.sources, entries.successors])
            assert agent.replay.kept(ids[ids >= 0]).all()

    monkeypatch.setattr(EpisodicAgent, "observe", observe_and_check)
    run = train(
        f"{NEC_WITH_LEARNED_KEYS} steps=2500 agent.replay=400 env.stack=3 env.count=4 env.limit=90 "
        "env.length=20"
    )
    sources = run.agent.memory.column("source", 1)
    cells = run.poses.read(sources)[:, 0].astype(int)
    images = run.config.env_class(run.config.env).cell_images
    assert len(sources) > 50
    assert (run.agent.replay.observations(sources)[:, -1] == images[cells]).all()
    assert np.isnan(run.poses.read(np.array([0, -1]))).all()
