"""One agent step in a batch of envs, shared by training, evaluation and inspection."""

import numpy as np
import torch

from memrl.agent import Agent, Decision, Mode
from memrl.errors import InputError
from memrl.step import Step
from memrl.training.env_runner import Episode, Episodes
from memrl.utils.part import Part
from memrl.utils.pytree import tree_detach, tree_reset


class Collector(Part):
    """Steps an agent through `episodes`, and holds its carry. Actions draw from `rng`."""

    def __init__(self, agent: Agent, episodes: Episodes, rng: np.random.Generator) -> None:
        self.agent = agent
        self.episodes = episodes
        self.rng = rng
        self.carry = tree_detach(agent.initial(episodes.count))

    def collect_step(
        self, training: bool, evidence: bool = False
    ) -> tuple[Step, Decision, Step, list[Episode]]:
        """Take one step in every env.

        Args:
            training: Explore, count the steps and call `Agent.observe`.
            evidence: Ask the agent to fill `Decision.reads`.

        Returns:
            The step acted on, the decision, its outcome, and the episodes that ended.
        """
        agent = self.agent
        step = self.episodes.step
        with torch.no_grad():
            if step.first.any():
                self.carry = tree_reset(self.carry, agent.initial(self.episodes.count), step.first)
            decision = agent.act(agent.mask_step(step), self.carry, Mode(self.rng, training, evidence))
        if not isinstance(decision, Decision):
            raise InputError(f"act must return a memrl.Decision, got {type(decision).__name__}")
        self.carry = decision.carry
        outcome, ended_episodes = self.episodes.advance(decision.action, decision.cut)
        if training:
            agent.steps += self.episodes.count
            agent.observe(agent.mask_step(step), decision, agent.mask_step(outcome))
        return step, decision, outcome, ended_episodes
