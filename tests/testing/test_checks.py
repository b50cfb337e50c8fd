"""`memrl.testing`: the built-ins pass, and each check detects an injected defect."""

import numpy as np
import pytest
import torch
from torch import nn

import memrl
from memrl import Read
from memrl.testing import CheckFailed, check_agent, check_memory, check_store
from memrl.testing.agents import SETTING_CAPS

MAP = "neural_map cells=3 channels=4 filters=2"
VARIANTS = [
    "trace length=3",
    *(f"{MAP} {setting}" for setting in ("write=hard", "key_value=true", "ego=true")),
    "neural_map cells=1 channels=4",
    *(f"window size=6 length=3 context={context}" for context in ("linear", "lstm", "feedback")),
    "dnc size=6 slots=4 width=3 heads=2",
]
SIMILAR_AGENTS = [
    "dqn",
    "mqn",
    "rmqn",
    "drqn",
    "ppo",
    "dnc",
]  # to another agent, except for a memory that is checked separately


def parse_case(line):
    name, *words = line.split()
    return name, dict(word.split("=") for word in words)


@pytest.mark.parametrize("line", [*memrl.available()["memories"], "dnd", "replay", *VARIANTS])
def test_check_memory_accepts_builtin(line):
    check_memory(*parse_case(line))


@pytest.mark.parametrize(
    "line",
    [
        *(name for name in memrl.available()["agents"] if name not in SIMILAR_AGENTS),
        *(pytest.param(name, marks=pytest.mark.slow) for name in SIMILAR_AGENTS),
        "ddn_sdrl agent.danger=network",
        "nec agent.encoder=small agent.history=3 agent.key_loss=temporal agent.batch=8",
    ],
)
def test_check_agent_accepts_builtin(line):
    check_agent(*parse_case(line))


def test_check_agent_accepts_custom_env():
    check_agent("mfec", {"env.stack": 2}, env="helpers.components:Corridor")


class RunningSum(memrl.WorkingMemory):
    """Correct. Each subclass has one defect."""

    size = 3

    def __init__(self, settings, inputs, env):
        super().__init__()
        self.write = nn.Linear(inputs, self.size)

    def initial(self, count):
        return torch.zeros(count, self.size)

    def compute_write(self, x):
        return self.write(x)

    def forward(self, x, state, step):
        state = 0.9 * state + self.compute_write(x)
        return Read(state.tanh()), state


class StoresStateOnSelf(RunningSum):
    last = 0.0

    def compute_write(self, x):
        compute_write, self.last = self.write(x) + self.last, x.detach().mean()
        return compute_write


class NeverResets(RunningSum):
    def unroll(self, x, state, steps):
        values = []
        for t, embedding in enumerate(x):
            read, state = self(embedding, state, steps[t])
            values.append(read.value)
        return torch.stack(values), state


class WrongAxis(RunningSum):
    def compute_write(self, x):
        return self.write(x).softmax(0)


class ResetsEveryRow(RunningSum):
    def forward(self, x, state, step):
        return super().forward(x, state * (not step.first.any()), step)


class UnrollsWithoutTanh(RunningSum):
    def unroll(self, x, state, steps):
        values, state = super().unroll(x, state, steps)
        return values.clamp(-0.999, 0.999).atanh(), state


class UnrollDetaches(RunningSum):
    def unroll(self, x, state, steps):
        return super().unroll(x, state.detach(), steps)


class Noisy(RunningSum):
    def compute_write(self, x):
        return nn.functional.dropout(self.write(x), 0.5, self.training)


class InPlace(RunningSum):
    def forward(self, x, state, step):
        state += self.write(x)
        return Read(state.tanh()), state


class DetachesState(RunningSum):
    def forward(self, x, state, step):
        return super().forward(x, state.detach(), step)


class HardGate(RunningSum):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = nn.Linear(self.write.in_features, self.size)

    def compute_write(self, x):
        return self.write(x) * (self.gate(x) > 0)


class PlainList(RunningSum):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.layers = [nn.Linear(self.size, self.size)]

    def compute_write(self, x):
        return self.layers[0](self.write(x))


class ReturnsInputState(RunningSum):
    def forward(self, x, state, step):
        return super().forward(x, state, step)[0], state


class UnsavedProjection(RunningSum):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.register_buffer("projection", torch.randn(self.size, self.size), persistent=False)

    def compute_write(self, x):
        return self.write(x) @ self.projection


class CountsSteps(RunningSum):
    call_count = 0

    def compute_write(self, x):
        self.call_count += 1
        return self.write(x)


class UsesIdAsTime(RunningSum):
    def forward(self, x, state, step):
        return super().forward(x * torch.as_tensor(step.id % 3)[:, None], state, step)


class DividesByZero(RunningSum):
    def forward(self, x, state, step):
        return super().forward(x, state / state.norm(dim=1, keepdim=True), step)


class MismatchedReadShapes(RunningSum):
    def forward(self, x, state, step):
        read, state = super().forward(x, state, step)
        return Read(read.value, weights=state, sources=torch.as_tensor(step.id)), state


class WrongSize(RunningSum):
    def forward(self, x, state, step):
        return Read(x), state


class DictStore(memrl.Store):
    """A correct custom store."""

    def __init__(self):
        self.rows = {}

    def __len__(self):
        return len(self.rows)

    def state_dict(self):
        return {"rows": self.rows}

    def load_state_dict(self, state):
        self.rows = state["rows"]


class SavesHalf(DictStore):
    def state_dict(self):
        return {"rows": dict(list(self.rows.items())[::2])}


class AlwaysTouches(memrl.DND):
    def read(self, *arguments, **options):
        training, self.training = self.training, True
        read, self.training = super().read(*arguments, **options), training
        return read


class CentresQueries(memrl.DND):
    def read(self, queries):
        return super().read(queries - queries.mean(0))


class DetachesQueries(memrl.DND):
    @torch.no_grad()
    def read(self, queries):
        return super().read(queries)


MEMORY_DEFECTS = {
    StoresStateOnSelf: "leaks across episodes: .* on self",
    NeverResets: "leaks across episodes: in unroll",
    WrongAxis: "leaks across the batch dimension",
    ResetsEveryRow: "leaks across the batch dimension",
    UnrollsWithoutTanh: "differs from unrolling: the reads or the final states differ",
    UnrollDetaches: "differs from unrolling: .* gradients do not",
    Noisy: "differs from unrolling: .* dropout",
    InPlace: "modifies its input state",
    DetachesState: "no gradient: a read depends on earlier",
    HardGate: "no gradient: none reaches gate.weight, gate.bias",
    PlainList: "optimizer does not receive memory.layers.0",
    ReturnsInputState: "retains nothing",
    UnsavedProjection: "lost by a checkpoint",
    CountsSteps: "Evaluation changes the memory's call_count",
    UsesIdAsTime: "depend on Step.id",
    DividesByZero: "NaN",
    MismatchedReadShapes: "inspector cannot show a read",
    WrongSize: r"must have shape .* \[3, 3\], got \[3, 8\]",
    AlwaysTouches: "Evaluation changes the store: .*slot_table",
    CentresQueries: "leaks across the batch dimension",
    DetachesQueries: "no gradient",
}


@pytest.mark.parametrize("defective_class", MEMORY_DEFECTS)
def test_check_memory_detects_defect(defective_class):
    with pytest.raises(CheckFailed, match=MEMORY_DEFECTS[defective_class]):
        check_memory(defective_class)


def test_check_store_with_custom_store():
    def write(store, rng):
        store.rows[int(rng.integers(1000))] = rng.normal()

    check_store(DictStore, write, lambda store, rng: sum(store.rows.values()))
    with pytest.raises(CheckFailed, match="lost by a checkpoint"):
        check_store(SavesHalf, write, lambda store, rng: sum(store.rows.values()))
    with pytest.raises(CheckFailed, match="empty after writes"):
        check_store(DictStore, lambda store, rng: None, lambda store, rng: 0)
    with pytest.raises(memrl.InputError, match="check_store"):
        check_memory(DictStore)


class LinearAgent(memrl.Agent):
    """Correct. It regresses rewards on a running sum of observations. Each subclass has one defect."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.first, self.second = nn.Linear(6, 4), nn.Linear(4, 3)
        self.optimizer = torch.optim.SGD([*self.first.parameters(), *self.second.parameters()], 0.001)

    def initial(self, count):
        return torch.zeros(count, 6)

    def compute_values(self, total):
        return self.second(self.first(total))

    def get_inputs(self, step, mode):
        return self.tensor(step.observation)

    def act(self, step, carry, mode):
        values = self.compute_values(total := carry + self.get_inputs(step, mode)).numpy()
        return memrl.Decision((values + mode.rng.normal(size=values.shape)).argmax(1), total, values)

    def observe(self, step, decision, outcome):
        self.optimizer.zero_grad()
        (
            self.compute_values(decision.carry) - self.tensor(outcome.reward)[:, None]
        ).square().mean().backward()
        self.optimizer.step()


class StoresCarryOnSelf(LinearAgent):
    total = 0.0

    def get_inputs(self, step, mode):
        self.total = 0.9 * self.total + 0.1 * self.tensor(step.observation)
        return self.total


class CentresTheBatch(LinearAgent):
    def get_inputs(self, step, mode):
        return self.tensor(step.observation - step.observation.mean(0))


class DetachesALayer(LinearAgent):
    def compute_values(self, total):
        return self.second(self.first(total).detach())


class CountsInAClosure(LinearAgent):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        rates = iter(np.geomspace(1e-3, 1e-5, 1000))
        self.optimizer.register_step_pre_hook(lambda sgd, *_: sgd.param_groups[0].update(lr=next(rates)))


class DrawsFromLearningRng(LinearAgent):
    def get_inputs(self, step, mode):
        self.rng.random()
        return super().get_inputs(step, mode)


AGENT_DEFECTS = {
    StoresCarryOnSelf: "leaks across episodes: .* changes the agent's total",
    CentresTheBatch: "leaks across the batch dimension: .*carry",
    DetachesALayer: "no gradient: first.weight, first.bias did not change",
    CountsInAClosure: "lost by a checkpoint: .* differs in its first.weight",
    DrawsFromLearningRng: "Evaluation changes the agent's rng",
    "helpers.components:UnserializableMemberAgent": "lost by a checkpoint: cannot save agent.notes.log",
}


@pytest.mark.parametrize("defective_class", AGENT_DEFECTS)
def test_check_agent_detects_defect(defective_class):
    with pytest.raises(CheckFailed, match=AGENT_DEFECTS[defective_class]):
        check_agent(defective_class, steps=256)


def test_check_agent_detects_defect_in_working_memory():
    with pytest.raises(CheckFailed, match=r"agent\.torso\.memory: Stepping differs from unrolling"):
        check_agent("ppo", {"agent.memory": UnrollsWithoutTanh})


def test_check_memory_accepts_memory_of_observations():
    class PreviousObservation(memrl.WorkingMemory):
        def __init__(self, settings, inputs, env):
            super().__init__()
            self.size = env.observation.shape[0]

        def initial(self, count):
            return torch.zeros(count, self.size)

        def forward(self, x, state, step):
            return Read(state), torch.as_tensor(step.observation)

    check_memory(PreviousObservation)


def test_checks_accept_correct_base_classes_and_restore_torch_rng():
    before = torch.get_rng_state()
    check_memory(RunningSum)
    check_memory("helpers.components:LearnedInitialStateMemory")
    check_memory("dnd")
    check_agent(LinearAgent)
    assert torch.equal(before, torch.get_rng_state())


def test_check_memory_length_exposes_late_defect():
    check_memory(DivergesAfterTwentySteps)
    with pytest.raises(CheckFailed, match="unroll"):
        check_memory(DivergesAfterTwentySteps, length=30)


class DivergesAfterTwentySteps(RunningSum):
    def unroll(self, x, state, steps):
        values, state = super().unroll(x, state, steps)
        return values * (torch.arange(len(x)) < 20)[:, None, None], state


def test_check_agent_detects_ddpg_weights_that_never_change():
    with pytest.raises(CheckFailed, match=r"learner\.actor\.weights.* did not change"):
        check_agent("ddpg", {"agent.learning_rate": 0}, steps=256)


def test_setting_caps_name_existing_settings():
    configs = [memrl.config(agent, "gym") for agent in ("nec", "dqn", "ppo", "sgdpg")]
    assert SETTING_CAPS.keys() <= {name for config in configs for name in vars(config.agent)}
