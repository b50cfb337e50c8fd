"""Adapts memrl's envs, encoders and evaluation to Stable-Baselines3, so that both do the same work."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

import memrl


class VecEnvAdapter(VecEnv):
    """A memrl env with uint8 observations, as a Stable-Baselines3 `VecEnv`."""

    def __init__(self, env: memrl.Env, env_count: int, seed: int = 0) -> None:
        self.episodes = memrl.Episodes(env, env_count, seed)
        observation_space = spaces.Box(0, 255, env.spec.observation.shape, np.uint8)
        super().__init__(env_count, observation_space, env.spec.actions)

    def reset(self) -> np.ndarray:
        return self.episodes.step.observation

    def step_async(self, actions: np.ndarray) -> None:
        self.outcome, _ = self.episodes.advance(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        outcome = self.outcome
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(outcome.last & ~outcome.terminal):
            infos[index] = {"terminal_observation": outcome.observation[index], "TimeLimit.truncated": True}
        return self.episodes.step.observation, outcome.reward.copy(), outcome.last, infos

    def get_attr(self, *args: Any) -> list[None]:
        return [None] * self.num_envs

    # `VecEnv` declares these as abstract, and training does not need them.
    set_attr = env_method = env_is_wrapped = close = get_attr


class EncoderAdapter(BaseFeaturesExtractor):
    """A memrl encoder as a Stable-Baselines3 features extractor."""

    def __init__(self, observation_space: spaces.Box, encoder: memrl.NetworkEncoder) -> None:
        super().__init__(observation_space, encoder.size)
        self.encoder = copy.deepcopy(encoder)  # DQN's online and target networks must not share weights

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.encoder(observations).relu()


class PolicyAdapter(memrl.Agent):
    """A Stable-Baselines3 policy as a memrl agent, so that both are evaluated on the same episodes."""

    def __init__(self, predict: Callable[[np.ndarray], np.ndarray]) -> None:
        self.predict = predict

    def act(self, step: memrl.Step, carry: None, mode: memrl.Mode) -> memrl.Decision:
        return memrl.Decision(self.predict(step.observation))
