import numpy as np
import pytest
import torch
from helpers.inspection import MFEC_ON_COLOR_ENV, NEC_WITH_CUSTOM_MEMORY

import memrl


def get_summaries(run):
    return {summary.name: summary for summary in run.stores()}


def test_summarize_stores_reports_size_and_age(train):
    summaries = get_summaries(train(f"{MFEC_ON_COLOR_ENV} steps=6 agent.replay=100 agent.capacity=40"))
    # One episode: the agent acted at IDs 0 to 5, and 6 is the final observation.
    assert summaries["memory"] == memrl.StoreSummary(
        "memory",
        "DND",
        size=6,
        capacity=80,
        sizes=summaries["memory"].sizes,
        median_age=3,
        oldest_age=6,
        used=0,
        frames_kept=1,
    )
    assert summaries["replay"].size == 7
    assert summaries["replay"].capacity == 100
    assert summaries["replay"].used is None


def test_summarize_stores_counts_retrieved_entries_as_used(train):
    run = train(f"{MFEC_ON_COLOR_ENV} steps=6")
    memory = run.agent.memory
    memory.read(torch.zeros(1, memory.key_size), neighbours=1)
    assert get_summaries(run)["memory"].used == np.count_nonzero(memory.sizes) / 6


def test_summarize_stores_reports_fraction_of_stored_frames(train):
    run = train(f"{MFEC_ON_COLOR_ENV} steps=300 agent.replay=100")
    assert get_summaries(run)["memory"].frames_kept == pytest.approx(85 / 300)


def test_summarize_stores_reports_custom_episodic_memory(train):
    run = train(NEC_WITH_CUSTOM_MEMORY)
    tables = run.agent.memory.tables
    ages = run.agent.replay.newest - np.concatenate([table.sources for table in tables])
    assert get_summaries(run)["memory"] == memrl.StoreSummary(
        "memory",
        "AttentionTable",
        size=len(ages),
        sizes=[len(table.values) for table in tables],
        median_age=int(np.median(ages)),
        oldest_age=ages.max(),
        frames_kept=1,
    )
