import torch
from helpers.episodic import NEC_WITH_LEARNED_KEYS

from memrl.learners.episodic_control import EpisodicAgent
from memrl.memory.episodic.key_encoder import KeyEncoder


def test_key_encoder_live_and_stored_keys_match_current_encoder(train, monkeypatch):
    live_keys = []
    observe = EpisodicAgent.observe

    def record_keys(module, inputs, output):
        if isinstance(module, KeyEncoder):
            live_keys.append(output[0])

    def observe_and_check(agent, step, decision, outcome):
        keys = live_keys.pop()
        observe(agent, step, decision, outcome)
        with torch.no_grad():
            torch.testing.assert_close(keys, agent.key_encoder.encode_steps(step.id))

    monkeypatch.setattr(EpisodicAgent, "observe", observe_and_check)
    with torch.nn.modules.module.register_module_forward_hook(record_keys):
        agent = train(f"{NEC_WITH_LEARNED_KEYS} steps=700").agent
    for action in range(agent.memory.actions):
        entries = agent.memory.get_entries(action)
        torch.testing.assert_close(entries.keys, agent.key_encoder.encode_steps(entries.sources))
