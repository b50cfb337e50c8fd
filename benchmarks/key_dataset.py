"""Realistic keys for large DNDs: the distinct observations of a random policy, encoded as in `nec_paper`."""

from pathlib import Path

import numpy as np
import torch

import memrl
from memrl.utils.hashing import hash_rows

KEY_COUNT = 600_000
_KEY_SIZE = 128
_ENV_COUNT = 32


def build_untrained_encoder(env: memrl.EnvSpec, precision: str = "float32") -> memrl.NetworkEncoder:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return memrl.NetworkEncoder(env.observation, _KEY_SIZE, "dqn", precision=precision)


def load_keys(game: str, device: str = "cpu", cache_directory: Path = Path("runs/speed")) -> np.ndarray:
    """Return keys [KEY_COUNT, 128] in collection order. Generating them takes minutes, so they are cached."""
    cache_file = cache_directory / f"{game}.npy"
    if not cache_file.exists():
        keys = _generate_keys(game, device)
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(cache_file, keys)
    return np.load(cache_file, mmap_mode="r")


@torch.no_grad()
def _generate_keys(game: str, device: str) -> np.ndarray:
    config = memrl.config("nec_paper", "atari", {"env.game": game, "env.count": _ENV_COUNT})
    rng = np.random.default_rng(0)
    key_by_hash: dict[int, np.ndarray] = {}
    with config.env_class(config.env) as env:
        episodes = memrl.Episodes(env, _ENV_COUNT, seed=0)
        encoder = build_untrained_encoder(env.spec, "auto" if device == "cpu" else "float32").to(device)
        while len(key_by_hash) < KEY_COUNT:
            outcome, _ = episodes.advance(rng.integers(env.spec.action_count, size=_ENV_COUNT))
            keys = encoder(torch.from_numpy(outcome.observation).to(device)).cpu().numpy().copy()
            key_by_hash.update(zip(hash_rows(outcome.observation).tolist(), keys, strict=True))
    return np.stack(list(key_by_hash.values())[:KEY_COUNT])
