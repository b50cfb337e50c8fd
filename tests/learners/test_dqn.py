import numpy as np
import pytest
import torch
from helpers.q_learning import collect_dqn_steps

from memrl.learners.optimizers import ClippedAdam

CPU = torch.device("cpu")
ALL_SEQUENCES = slice(None)
DELAYED_CUE_OVERRIDES = (
    "env=helpers.components:DelayedCue env.count=16 steps=4800 agent.batch=256 agent.learn_from=200 "
    "agent.update_every=16 agent.target_every=100 agent.learning_rate=0.005 agent.anneal_until=4800 "
    "agent.epsilon_from=1M agent.epsilon_until=1M agent.eval_epsilon=0 "
    "agent.embedding=16 agent.hidden=16 agent.products=16"
)


def set_increasing_priorities(sequences):
    sequences.priorities.update_priorities(np.arange(len(sequences)), np.linspace(1, 5, len(sequences)))


def compute_taken_q(agent, batch):
    compute_q, _, _ = agent.prepare_td_batch(batch)
    return compute_q(ALL_SEQUENCES)


@pytest.mark.parametrize("burn_in", [0, 3])
@pytest.mark.parametrize("memory", ["lstm", "neural_map", "window", "dnc"])
def test_dqn_replayed_q_matches_acting_q(memory, burn_in):
    overrides = {"agent.memory": memory, "agent.sequence": 5, "agent.burn_in": burn_in, "agent.replay": 100}
    agent, q_by_id = collect_dqn_steps(overrides)
    batch = agent.sequences.sample(agent.rng, 40, 3, CPU)
    compute_q, _, mask = agent.prepare_td_batch(batch)
    ids = batch.ids[:5][mask]
    actions = agent.replay.get("action", ids)
    expected_q = [q_by_id[step_id][action] for step_id, action in zip(ids, actions, strict=True)]
    assert compute_q(ALL_SEQUENCES).detach().numpy()[mask] == pytest.approx(np.array(expected_q), abs=1e-4)
    assert len(batch.burn_in) == burn_in
    # The sample includes short sequences, and the buffer has wrapped around.
    assert not mask.all()
    assert agent.replay.oldest > 0


def test_burn_in_reduces_stale_state_error():
    errors = {}
    for burn_in in 0, 4:
        agent, _ = collect_dqn_steps({"agent.memory": "gru", "agent.sequence": 5, "agent.burn_in": burn_in})
        batch = agent.sequences.sample(agent.rng, 200, 3, CPU)
        expected_q = compute_taken_q(agent, batch)
        batch.state.normal_()
        errors[burn_in] = (compute_taken_q(agent, batch) - expected_q).abs().mean()
    assert errors[4] < 0.5 * errors[0]


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_compute_td_targets_matches_reference(memory, double):
    overrides = {
        "agent.memory": memory,
        "agent.sequence": 20,  # longer than an episode
        "agent.double": double,
        "agent.dueling": True,
        "agent.horizon": 3,
        "agent.discount": 0.5,
    }
    agent, _ = collect_dqn_steps(overrides, step_count=150)
    replay = agent.replay
    batch = agent.sequences.sample(agent.rng, 30, 3, CPU)
    _, targets, mask = agent.prepare_td_batch(batch)
    terminal_flags = set()
    for index in range(30):
        ids = np.unique(batch.ids[:, index])
        episode_length = len(ids) - 1
        online_q, target_q = (
            network(replay.steps(ids[:, None]), network.torso.memory.initial(1))[:, 0]
            for network in (agent.online, agent.target)
        )
        selector_q = online_q if double else target_q
        rewards = replay.get("reward", ids)
        is_terminal = bool(replay.get("terminal", ids)[-2])
        terminal_flags.add(is_terminal)
        assert mask[:, index].sum() == episode_length
        for time in range(episode_length):
            end = min(time + 3, episode_length)
            expected = sum(0.5**offset * reward for offset, reward in enumerate(rewards[time:end]))
            if not (is_terminal and end == episode_length):
                expected += 0.5 ** (end - time) * target_q[end, selector_q[end].argmax()].item()
            assert targets[time, index].item() == pytest.approx(float(expected), abs=1e-4)
    assert terminal_flags == {False, True}


def test_dueling_q_averages_to_state_value():
    agent, _ = collect_dqn_steps({"agent.dueling": True}, step_count=0)
    network = agent.online
    features = torch.randn(5, network.torso.size)
    q = network.compute_q(features)
    torch.testing.assert_close(q.mean(1), network.value_head(features)[:, 0])
    torch.testing.assert_close(q.diff(), network.advantage_head(features).diff())


def test_dqn_update_applies_importance_weights_and_sets_priorities():
    overrides = {"agent.priority": 0.5, "agent.importance": 1, "agent.learning_rate": 0, "agent.batch": 8}
    agent, _ = collect_dqn_steps(overrides)
    set_increasing_priorities(agent.sequences)
    batch = agent.sequences.sample(np.random.default_rng(1), 8, 3, CPU)
    compute_q, targets, _ = agent.prepare_td_batch(batch)
    errors = (compute_q(ALL_SEQUENCES) - targets)[0].abs().detach().numpy()
    huber_losses = np.where(errors < 1, errors**2 / 2, errors - 0.5)

    agent.rng = np.random.default_rng(1)
    metrics = agent._run_updates()
    assert metrics["loss/td"] == pytest.approx((huber_losses * batch.weights.min() / batch.weights).mean())
    assert agent.sequences.priorities.weights[batch.slots] == pytest.approx(np.sqrt(errors + 1e-3), rel=1e-5)


def test_dqn_grouped_updates_match_sequential_updates():
    overrides = {"agent.batch": 8, "agent.double": False, "agent.learning_rate": 0.01}
    grouped, _ = collect_dqn_steps(overrides)
    sequential, _ = collect_dqn_steps(overrides)
    sequential.online.load_state_dict(grouped.online.state_dict())
    sequential.target.load_state_dict(grouped.target.state_dict())
    for agent in grouped, sequential:
        set_increasing_priorities(agent.sequences)

    sampled_slots = sequential.sequences.sample(np.random.default_rng(1), 24, 3, CPU).slots
    for slots in sampled_slots.reshape(3, 8):
        sequential.sequences.priorities.sample = lambda rng, count, slots=slots: slots
        sequential._run_updates()
    grouped.rng = np.random.default_rng(1)
    grouped._run_updates(3)
    torch.testing.assert_close(grouped.online.state_dict(), sequential.online.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_dqn_runs_all_due_updates(train, monkeypatch, memory):
    update_steps = []

    def record_update(self, loss, steps):
        update_steps.append(steps)
        return torch.zeros(())

    monkeypatch.setattr(ClippedAdam, "minimize", record_update)
    train(
        f"agent=dqn env=gym agent.memory={memory} env.count=6 agent.update_every=1 agent.learn_from=240 "
        "steps=264"
    )
    assert [update_steps.count(step) for step in (246, 252, 258, 264)] == [6] * 4


@pytest.mark.parametrize(
    "memory",
    [
        "lstm",
        "gru",
        "trace",
        "window",
        pytest.param("neural_map", marks=pytest.mark.slow),
        pytest.param("dnc", marks=pytest.mark.slow),
    ],
)
def test_dqn_solves_delayed_cue_with_memory(train, memory):
    run = train(f"agent=dqn agent.memory={memory} {DELAYED_CUE_OVERRIDES}")
    assert run.evaluate(100).success_rate == 1


def test_dqn_fails_delayed_cue_without_memory(train):
    run = train(f"agent=dqn agent.memory=none {DELAYED_CUE_OVERRIDES}")
    assert run.evaluate(100).success_rate < 0.65


@pytest.mark.parametrize(
    ("cut_at_failure", "expected_reward", "expected_discount"), [(True, 1, 0), (False, 1.75, 0.125)]
)
def test_dqn_applies_reward_clip_and_cut_at_failure(
    train, cut_at_failure, expected_reward, expected_discount
):
    run = train(
        "agent=dqn env=helpers.components:LifeCounter env.count=1 steps=6 "
        f"agent.reward_clip=1 agent.cut_at_failure={cut_at_failure}"
    )
    step_before_failure = np.array([2])
    reward, discount, _ = run.agent.replay.returns(step_before_failure, 3, 0.5)
    assert reward.item() == expected_reward
    assert discount.item() == expected_discount
