import numpy as np
import torch
from helpers.q_learning import collect_dqn_steps


def test_sequence_buffer_covers_each_step_once():
    agent, q_by_id = collect_dqn_steps({"agent.memory": "gru", "agent.sequence": 5, "agent.burn_in": 2})
    batch = agent.sequences.sample(agent.rng, 2000, 1, torch.device("cpu"))
    unique_sequences = np.unique(batch.ids, axis=1)[:5].T
    covered_ids = [
        step_id for sequence in unique_sequences for step_id in set(sequence) if step_id in q_by_id
    ]
    assert sorted(covered_ids) == sorted(q_by_id)
