import json
from collections import defaultdict, deque

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

from memrl import InputError, Part
from memrl.checkpoint import storage
from memrl.checkpoint.serialization import restore_state, serialize_state


class CallCounter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.activation = 0, torch.tanh


class MixedPart(Part, torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Sequential(CallCounter())
        self.target = torch.nn.Linear(1, 1).requires_grad_(False)
        self.target_weights = list(self.target.parameters())
        self.layers = [torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)]
        self.layers[1].weight = self.layers[0].weight
        self.first = self.layers[0]
        self.scale = torch.ones(1, requires_grad=True)
        self.optimizer = torch.optim.Adam([self.scale, *self.first.parameters()], 0.1)
        self.rng = np.random.default_rng()
        self.recent = deque(maxlen=2)
        self.visits = defaultdict(int)
        self.best = -np.inf

    def step(self):
        x = self.rng.normal(size=2).astype(np.float32)
        self.optimizer.zero_grad()
        (loss := (self.scale * self.first(torch.from_numpy(x))).square().sum()).backward()
        self.optimizer.step()
        self.recent.append(x[::-1])
        self.visits[int(x[0]), "cell"] += 1
        self.inner[0].calls += 1
        self.target_weights[1] += self.inner[0].calls
        return (
            loss.item(),
            self.target.bias.item(),
            dict(self.visits),
            np.array(self.recent).tolist(),
            self.best,
        )


def test_restore_state_roundtrip():
    original, copy = MixedPart(), MixedPart()
    for _ in range(3):
        original.step()
    tree, tensors = serialize_state(original)
    restore_state(copy, json.loads(json.dumps(tree)), load(save(tensors)), torch.device("cpu"))
    assert copy.first is copy.layers[0]
    assert [copy.step() for _ in range(9)] == [original.step() for _ in range(9)]


@pytest.mark.parametrize("member", [object(), lambda: 0, np.array(["text"])])
def test_serialize_state_names_unsupported_member(member):
    part = MixedPart()
    part.extras = {"thing": [member]}
    with pytest.raises(InputError, match=r"cannot save extras\.thing\.0"):
        serialize_state(part)


def save_and_load(directory, part, initial_part):
    storage.save_checkpoint(directory, 0, {"part": part}, serialize_state({"part": initial_part})[0])
    return storage.load_latest_checkpoint(directory)


@pytest.mark.parametrize(
    ("get_owner", "name", "path"),
    [
        (lambda part: part, "best", "part.best"),
        (lambda part: part, "rng", "part.rng"),
        (lambda part: part.inner[0], "calls", "part.inner.0.calls"),
    ],
)
def test_restore_rejects_renamed_member(tmp_path, get_owner, name, path):
    checkpoint = save_and_load(tmp_path, MixedPart(), MixedPart())
    renamed = MixedPart()
    members = vars(get_owner(renamed))
    members[f"{name}_renamed"] = members.pop(name)
    with pytest.raises(InputError, match=f"missing member {path}_renamed, unexpected member {path}"):
        checkpoint.restore("part", renamed)


def test_restore_rejects_missing_and_unexpected_member_in_nested_part(tmp_path):
    def make_part(**members):
        outer, inner = Part(), Part()
        vars(inner).update(members)
        outer.children = {"first": [inner]}
        return outer

    checkpoint = save_and_load(tmp_path, make_part(count=1), make_part(count=0))
    with pytest.raises(InputError, match=r"unexpected member part\.children\.first\.0\.count"):
        checkpoint.restore("part", make_part())
    with pytest.raises(InputError, match=r"missing member part\.children\.first\.0\.total"):
        checkpoint.restore("part", make_part(count=0, total=0))


def test_restore_accepts_member_added_after_construction(tmp_path):
    part = MixedPart()
    part.last_loss = 0.25
    assert save_and_load(tmp_path, part, MixedPart()).restore("part", MixedPart()).last_loss == 0.25
