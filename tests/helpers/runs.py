"""Settings for short runs, and functions that read what a run wrote."""

import json
from pathlib import Path

from memrl.checkpoint.serialization import serialize_state

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1"
FORMAT_1_NAMES = sorted(path.name for path in FORMAT_1_DIRECTORY.iterdir() if path.is_dir())
CORRIDOR = "env=helpers.components:Corridor"
STUB_AGENT = "agent=helpers.components:StubAgent"

STUB_RUN = f"{STUB_AGENT} {CORRIDOR} log_every=50"

EARLY_WRITES = (
    "agent.epsilon_from=60 agent.epsilon_until=120 agent.index=exact agent.write_every=5 agent.horizon=4"
)
REFRESHING = f"{EARLY_WRITES} agent.round_every=100"
SMALL_NEC = f"agent=nec env=gym steps=600 {REFRESHING}"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_checkpoint_names(run):
    return sorted(path.name.replace("000000000", "") for path in (run / "checkpoints").iterdir())


def serialize_agent(agent):
    tree, tensors = serialize_state(agent)
    return json.dumps(tree), {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}
