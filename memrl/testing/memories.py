"""`check_memory`, and the checks of a working memory on random embeddings and steps."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from memrl.configuration import registry
from memrl.errors import InputError
from memrl.memory.base import Read, WorkingMemory
from memrl.memory.working.factory import MemoryChoice
from memrl.step import EnvSpec, Step
from memrl.testing.assertions import (
    UNSAVED_STATE_CAUSE,
    CheckFailed,
    check_condition,
    flatten_tree,
    format_changed_names,
    format_names,
    roundtrip_checkpoint,
    seed_torch,
    snapshot_state,
    tree_allclose,
)
from memrl.testing.dummy_env import DummyEnv, DummyEnvSettings
from memrl.testing.stores import check_store_class, find_store_class
from memrl.utils.part import Part
from memrl.utils.pytree import tree_detach, tree_map, tree_reset, tree_select
from memrl.utils.torch_utils import eval_mode

_ENV_COUNT = 4
_MIN_LENGTH = 9


def check_memory(
    memory: str | type,
    settings: Mapping[str, Any] | None = None,
    *,
    inputs: int = 8,
    env: EnvSpec | None = None,
    length: int = _MIN_LENGTH,
) -> None:
    """Check a working memory, an episodic memory or a replay buffer.

    Args:
        memory: A class, a name as `agent.memory=` or `agent.episodic_memory=` takes it, or "replay".
        settings: The memory's settings, such as `{"size": 6}`. For a DND or a replay buffer, arguments of its
            constructor.
        inputs: The embedding size of a working memory.
        env: The env spec of a working memory. The default has vector observations and poses.
        length: Steps in a test sequence, by which a working memory should be full. At least 9.

    Raises:
        CheckFailed: At the first defect.
    """
    if length < _MIN_LENGTH:
        raise InputError(f"length must be >= {_MIN_LENGTH}, got {length}")
    name = memory if isinstance(memory, str) else registry.get_class_name(memory)
    if store_class := find_store_class(name):
        check_store_class(store_class, name, settings or {})
        return
    memory_config = MemoryChoice.from_name(name, settings or {})
    env = env or DummyEnv(DummyEnvSettings()).spec
    with seed_torch(0):
        try:
            module = memory_config.build(inputs, env)
            new_module = memory_config.build(inputs, env)
        except InputError as error:
            raise CheckFailed(str(error)) from None
        # A gate that is initialized to exactly zero would hide the defects behind it.
        for weight in module.parameters():
            weight.detach().add_(0.02 * torch.randn_like(weight))
        checker = MemoryChecker(module, inputs, env, length)
        checker.check_all()
        checker.check_checkpoint(new_module)


@dataclasses.dataclass
class MemoryChecker:
    """Runs a working memory on random sequences of `length` embeddings of `input_size`."""

    memory: WorkingMemory
    input_size: int
    env: EnvSpec
    length: int = _MIN_LENGTH

    def check_all(self) -> None:
        """Run all checks but `check_checkpoint`, in an order in which no defect is reported as another."""
        self._check_determinism()
        self._check_state_is_unmodified()
        self._check_env_isolation()
        cases = [(self.length, 0.2), (1, 0.2), (self.length, 0.0), (6, 0.7)]
        for seed, (length, reset_probability) in enumerate(cases):
            self._check_unroll(seed, length, reset_probability)
        self._check_evaluation()
        if flatten_tree(self.memory.initial(1)):
            self._check_gradients()
            self._check_modules_are_registered()

    def check_checkpoint(self, new_memory: WorkingMemory) -> None:
        """Check that `new_memory`, restored from a checkpoint, reads as the original does."""
        state = self._run_episode(*self._make_sequence(7))[1]
        x, steps = self._make_sequence(8, reset_probability=0.2)
        restored = roundtrip_checkpoint(
            {"memory": self.memory, "state": state},
            {"memory": new_memory, "state": tree_detach(new_memory.initial(_ENV_COUNT))},
        )
        restored_checker = dataclasses.replace(self, memory=new_memory)
        check_condition(
            tree_allclose(
                self._run_stepwise(x, state, steps),
                restored_checker._run_stepwise(x, restored["state"], steps),
            ),
            "State is lost by a checkpoint: the restored memory reads differently",
            UNSAVED_STATE_CAUSE,
        )

    def _make_sequence(
        self, seed: int, length: int = 0, reset_probability: float = 0.0
    ) -> tuple[Tensor, Step]:
        """Return embeddings [T, env, input_size] and steps [T, env]. Some poses are outside the bounds."""
        rng = np.random.default_rng(seed)
        shape = length or self.length, _ENV_COUNT
        low, high = np.reshape(self.env.bounds or (0, 0, 1, 1), (2, 2))
        position = low + (high - low) * rng.uniform(-0.1, 1.1, (*shape, 2))
        heading = rng.uniform(-np.pi, np.pi, (*shape, 1))
        first = rng.random(shape) < reset_probability
        if not reset_probability:
            first[0] = True
        spec = self.env.observation
        all_false = np.zeros(shape, bool)
        steps = Step(
            observation=rng.integers(2, size=(*shape, *spec.shape), dtype=np.uint8).astype(spec.dtype),
            reward=np.where(first, 0.0, rng.normal(size=shape)),
            first=first,
            last=all_false,
            terminal=all_false,
            failure=all_false,
            success=all_false,
            pose=np.concatenate([position, heading], 2).astype(np.float32) if self.memory.uses_pose else None,
            id=1000 * seed + np.arange(first.size).reshape(shape),
        )
        x = torch.tensor(rng.normal(size=(*shape, self.input_size)), dtype=torch.float32, requires_grad=True)
        return x, steps

    def _run_stepwise(self, x: Tensor, state: Any, steps: Step) -> tuple[Tensor, Any]:
        """Call `forward` once a step, as an agent does when it acts."""
        values = []
        for t, embedding in enumerate(x):
            state = tree_reset(state, self.memory.initial(len(embedding)), steps.first[t])
            read, state = self.memory(embedding, state, steps[t])
            _check_read_shapes(read)
            values.append(read.value)
        return torch.stack(values), state

    def _run_episode(self, x: Tensor, steps: Step, seed: int = 0) -> tuple[Tensor, Any]:
        with torch.no_grad(), seed_torch(seed):
            return self._run_stepwise(x, self.memory.initial(x.shape[1]), steps)

    @torch.no_grad()
    def _unroll_episode(self, x: Tensor, steps: Step) -> Tensor:
        return self.memory.unroll(x, self.memory.initial(x.shape[1]), steps)[0]

    def _check_determinism(self) -> None:
        sequence = self._make_sequence(1)
        expected = self._run_episode(*sequence)
        check_condition(
            expected[0].isfinite().all(),
            "The memory reads NaN or infinity",
            "a softmax or a division reduces over an empty memory",
        )
        self._run_episode(*self._make_sequence(2))
        check_condition(
            tree_allclose(expected, self._run_episode(*sequence)),
            "State leaks across episodes: an episode's reads depend on the previous episode",
            "forward stores state on self, where no reset clears it. Return it in the state",
        )
        check_condition(
            tree_allclose(expected, self._run_episode(*sequence, seed=1)),
            "Stepping differs from unrolling: the same steps read differently each time",
            "dropout or noise, so that learning cannot reproduce the reads of acting",
        )

    @torch.no_grad()
    def _check_state_is_unmodified(self) -> None:
        x, steps = self._make_sequence(2, reset_probability=0.2)
        state = self._run_episode(*self._make_sequence(1))[1]
        before = tree_detach(state)
        self.memory(x[0], state, steps[0])
        self.memory.unroll(x, state, steps)
        check_condition(
            tree_allclose(state, before),
            "The memory modifies its input state, which the learners store for replay",
            "an in-place operation, such as state[...] = or +=",
        )

    def _check_env_isolation(self) -> None:
        x, steps = self._make_sequence(3, reset_probability=0.2)
        other_x, other_steps = self._make_sequence(9, reset_probability=0.2)
        values, state = self._run_episode(x, steps)
        for env_index in range(_ENV_COUNT):
            # The batch size stays the same, because it affects rounding, which a sort or an argmax amplifies.
            mixed_x = other_x.detach().clone()
            mixed_x[:, env_index] = x.detach()[:, env_index]
            mixed_steps = copy.deepcopy(other_steps)
            for name, array in vars(mixed_steps).items():
                if array is not None:
                    array[:, env_index] = vars(steps)[name][:, env_index]
            mixed_values, mixed_state = self._run_episode(mixed_x, mixed_steps)
            indices = np.array([env_index])
            single_env_values = self._run_episode(x[:1, [env_index]], steps[:1, indices])[0]
            check_condition(
                tree_allclose(values[:, env_index], mixed_values[:, env_index])
                and tree_allclose(tree_select(state, indices), tree_select(mixed_state, indices))
                and tree_allclose(values[:1, [env_index]], single_env_values),
                "State leaks across the batch dimension: an env's reads depend on the other envs",
                "a sum, softmax, batch norm, reshape or step.first.any() reduces over the first axis, "
                "which is the env",
            )

    def _check_unroll(self, seed: int, length: int, reset_probability: float) -> None:
        prefix_x, prefix_steps = self._make_sequence(seed + 10, length=4)
        x, steps = self._make_sequence(seed, length, reset_probability)
        if not reset_probability:
            steps.first[0] = False
        inputs = [x, prefix_x, *(weight for weight in self.memory.parameters() if weight.requires_grad)]
        results = []
        gradients = []
        for unroll in self._run_stepwise, self.memory.unroll:
            state = unroll(prefix_x, self.memory.initial(_ENV_COUNT), prefix_steps)[1]
            values, state = unroll(x, state, steps)
            results.append((values, state))
            gradients.append(
                torch.autograd.grad(values.sin().sum() + x.sum(), inputs, materialize_grads=True)
            )
        if steps.first.any():
            # The inputs before a `first` step must affect neither it nor the steps after it.
            is_after_reset = torch.from_numpy(steps.first.cumsum(0) > 0)
            perturbed_values = self._unroll_episode(x.where(is_after_reset[..., None], -x), steps)
            check_condition(
                tree_allclose(perturbed_values[is_after_reset], values[is_after_reset]),
                "State leaks across episodes: in unroll, an episode's reads depend on the previous episode",
                "unroll does not reset an env's state where steps.first is set",
            )
        check_condition(
            tree_allclose(*results),
            "Stepping differs from unrolling: the reads or the final states differ",
            "unroll is not forward in a loop: it may write before it reads, or ignore its input state",
        )
        check_condition(
            tree_allclose(*gradients),
            "Stepping differs from unrolling: the reads agree, and their gradients do not",
            "one of the two detaches a tensor",
        )
        steps_without_ids = dataclasses.replace(steps, id=np.full_like(steps.id, -1))
        check_condition(
            tree_allclose(self._run_episode(x, steps)[0], self._run_episode(x, steps_without_ids)[0])
            and tree_allclose(self._unroll_episode(x, steps), self._unroll_episode(x, steps_without_ids)),
            "The reads depend on Step.id, which only identifies the source of an entry",
            "an ID is used as a time, or -1 as a sentinel; store memrl.sources_of(step, device)",
        )

    def _check_evaluation(self) -> None:
        with eval_mode(self.memory):
            before = snapshot_state(self.memory)
            self._run_episode(*self._make_sequence(4))
            changed_names = format_changed_names(before, snapshot_state(self.memory))
        check_condition(
            not changed_names,
            f"Evaluation changes the memory's {changed_names}",
            "forward stores state on self",
        )

    def _check_gradients(self) -> None:
        x, steps = self._make_sequence(5)
        other_x, other_steps = self._make_sequence(6)
        half = self.length // 2
        late_values = self._run_stepwise(x, self.memory.initial(_ENV_COUNT), steps)[0][half:]
        # The same second half after another first half.
        spliced_x = torch.cat([other_x[:half], x[half:]])
        spliced_steps = Step(
            **tree_map(
                lambda early, late: np.concatenate([early[:half], late[half:]]),
                vars(other_steps),
                vars(steps),
            )
        )
        check_condition(
            not tree_allclose(late_values, self._run_episode(spliced_x, spliced_steps)[0][half:]),
            "The memory retains nothing: earlier steps do not affect a read",
            "forward returns its input state, or reads without it",
        )
        weights = {name: weight for name, weight in self.memory.named_parameters() if weight.requires_grad}
        loss = (late_values * torch.randn_like(late_values)).sum() + x[-1].sum()
        x_gradient, *weight_gradients = torch.autograd.grad(loss, [x, *weights.values()], allow_unused=True)
        cause = "detach(), no_grad(), .numpy(), a comparison or an argmax is between the write and the read"
        check_condition(
            x_gradient[:half].any()
            or tree_allclose(late_values, self._run_episode(spliced_x, steps)[0][half:]),
            "Writes get no gradient: a read depends on earlier embeddings, and no gradient reaches them",
            cause,
        )
        unreached = [
            name for name, gradient in zip(weights, weight_gradients, strict=True) if gradient is None
        ]
        check_condition(
            not unreached,
            f"Writes get no gradient: none reaches {format_names(unreached)}",
            f"they are unused, or {cause}",
        )

    def _check_modules_are_registered(self) -> None:
        container = Part()
        vars(container)["memory"] = self.memory
        registered = set(self.memory.parameters())
        unregistered = [
            name
            for name, module in container.find_members(nn.Module).items()
            if not registered.issuperset(module.parameters())
        ]
        check_condition(
            not unregistered,
            f"Writes get no gradient step: the optimizer does not receive {format_names(unregistered)}",
            "layers are in a plain list or dict; use nn.ModuleList or nn.ModuleDict",
        )


def _check_read_shapes(read: Read) -> None:
    fields = {
        "weights": read.weights,
        "entries": read.entries,
        "distances": read.distances,
        "sources": read.sources,
    }
    shapes = {name: list(tensor.shape) for name, tensor in fields.items() if tensor is not None}
    check_condition(
        len({tuple(shape) for shape in shapes.values()}) <= 1
        and all(len(shape) > 1 and shape[0] == len(read.value) for shape in shapes.values()),
        f"The inspector cannot show a read with the shapes {shapes}",
        "these fields must all have one shape, [env, ..., retrieved]",
    )
