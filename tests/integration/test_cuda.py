"""Results on CUDA match those on the CPU, and a run can resume on either device."""

import numpy as np
import pytest
import torch

import memrl
from memrl.utils.torch_utils import collect_weights

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("index", ["torch", "faiss_gpu"])
def test_dnd_on_cuda_matches_cpu(index):
    if index == "faiss_gpu" and not pytest.importorskip("faiss").get_num_gpus():
        pytest.skip("requires faiss-gpu")
    keys = torch.randn(900, 8)
    values = torch.randn(900)
    actions = torch.randint(3, (900,))
    ids = np.arange(900)
    outputs = {}
    for device in "cpu", "cuda":
        memory = memrl.DND(8, 3, capacity=250, neighbours=5, index=index).to(device)
        memory.write(keys, values, actions, sources=ids, rewards=values, successors=ids[::-1])
        memory(keys[:20] + 0.1).sum().backward()
        memory.apply_gradients(0.01)
        memrl.plan(memory, lambda step_ids: keys[step_ids], discount=0.9, sweeps=5)
        outputs[device] = memory(keys[:50] + 0.1).detach()
        assert memory.keys.device.type == device
        assert outputs[device].device.type == device
    torch.testing.assert_close(outputs["cpu"], outputs["cuda"].cpu(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        "agent=nec env=vizdoom env.max_tics=200 agent.round_every=200 agent.temporal_updates=2",
        "agent=nec env=gym agent.round_every=200",
        "agent=nec_paper env=gym agent.learn_from=100",
        "agent=mfec env=gym",
    ],
)
def test_episodic_agent_resumes_on_another_device(train, settings):
    run = train(f"{settings} steps=500 device=auto eval_episodes=2")
    cuda_memory = run.agent.memory
    assert cuda_memory.keys.is_cuda
    assert cuda_memory.values.is_cuda
    cpu_memory = memrl.load(run.path, device="cpu").agent.memory
    for action, size in enumerate(cpu_memory.sizes):
        assert size > 0
        assert torch.equal(cpu_memory.keys[action, :size], cuda_memory.keys[action, :size].cpu())
    for steps, device in (700, "cuda"), (900, "cpu"), (1100, "cuda"):
        agent = memrl.resume(run.path, steps=steps, device=device, quiet=True).agent
        assert agent.steps == steps
        assert agent.memory.keys.device.type == device


@pytest.mark.parametrize("memory", ["none", "lstm", "gru", "trace", "neural_map", "window", "dnc"])
@pytest.mark.parametrize(
    "settings", ["agent=ppo agent.rollout=256", "agent=dqn agent.learn_from=100 agent.priority=0.5"]
)
def test_working_memory_resumes_on_another_device(train, settings, memory):
    run = train(f"{settings} agent.memory={memory} env=goal_search env.count=4 steps=600 device=cuda")
    for steps, device in (1200, "cpu"), (1800, "cuda"):
        agent = memrl.resume(run.path, steps=steps, device=device, eval_episodes=2, quiet=True).agent
        layers = agent.find_members(torch.nn.Linear).values()
        assert agent.steps == steps
        assert {layer.weight.device.type for layer in layers} == {device}


@pytest.mark.parametrize("estimator", ["dnd", "network"])
def test_danger_estimator_resumes_on_another_device(train, estimator):
    run = train(f"agent=ddn_sdrl agent.danger={estimator} env=gym agent.learn_from=100 steps=600 device=cuda")
    for steps, device in (1200, "cpu"), (1800, "cuda"):
        agent = memrl.resume(run.path, steps=steps, device=device, eval_episodes=2, quiet=True).agent
        assert agent.danger.read(np.zeros((1, 4), np.float32)).value.device.type == device


@pytest.mark.parametrize(
    "settings", ["agent=ddpg agent.learn_from=100", "agent=sgdpg agent.rollout=50 agent.explorer_rollout=50"]
)
def test_continuous_control_agent_resumes_on_another_device(train, settings):
    run = train(f"{settings} env=gym env.id=Pendulum-v1 steps=600 device=cuda")
    for steps, device in (1200, "cpu"), (1800, "cuda"):
        agent = memrl.resume(run.path, steps=steps, device=device, eval_episodes=2, quiet=True).agent
        assert {weight.device.type for weight in collect_weights(agent).values()} == {device}
