"""Independent random streams from a run's seed."""

from typing import Literal, get_args

import numpy as np
import torch

# A stream's position determines its seed, so new ones go at the end.
Stream = Literal["agent", "episodes", "actions", "eval_episodes", "eval_actions"]


def derive_seed(seed: int, stream: Stream) -> int:
    """Return a seed that is independent of those of other streams and other run seeds."""
    stream_index = get_args(Stream).index(stream)
    return int(np.random.SeedSequence(seed, spawn_key=[stream_index]).generate_state(1)[0])


def seed_cuda(device: torch.device, seed: int) -> None:
    """Seed the generator of `device`, if it is a CUDA device."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
