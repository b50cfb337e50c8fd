"""Value iteration over the entries of an episodic memory, which stitches together parts of episodes."""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import embedding_bag

from memrl.errors import InputError
from memrl.memory.base import EpisodicMemory, KeyLookup

_MAX_KEY_ELEMENTS_PER_READ = 2**21  # bounds the retrieved keys, [batch, action, neighbour, key_size]
_DEFAULT_NEIGHBOURS = 64  # sets the batch size of reads from a memory that has no k-NN rule


@torch.no_grad()
def plan(
    memory: EpisodicMemory, key_of: KeyLookup, discount: float, sweeps: int, distance_cost: float = 0.0
) -> float:
    """Update the stored values by value iteration, starting from their current values.

    Each sweep sets v_i = r_i + γ max_a Σ_j w_j (v_j - c d_j), where j ranges over the entries that the
    successor of entry i retrieves for action a. An entry without a successor gets v_i = r_i. An entry
    without a reward is not changed.

    Args:
        memory: A memory whose reads return `weights` and `entries`. Without `distances`, d_j is 0.
        key_of: Maps step IDs [batch] to keys [batch, key_size].
        discount: γ.
        sweeps: The number of sweeps.
        distance_cost: c, as a multiple of the mean absolute reward. A positive cost penalizes distant
            matches, and a negative cost rewards actions that have not been tried nearby.

    Returns:
        The maximum absolute change of a value in the last sweep.

    Raises:
        InputError: If `memory.read` does not return `weights` and `entries`.
    """
    nonempty_actions = np.flatnonzero(memory.sizes).tolist()  # the 0 that an empty action reads is no value
    if not nonempty_actions:
        return 0.0
    tables = [memory.get_entries(action) for action in nonempty_actions]
    sizes = [len(table.values) for table in tables]
    values = torch.cat([table.values for table in tables])
    rewards = np.concatenate([table.rewards for table in tables])
    successors = np.concatenate([table.successors for table in tables])
    has_reward = ~np.isnan(rewards)
    is_terminal = has_reward & (successors < 0)
    nonterminal_indices = np.flatnonzero(has_reward & (successors >= 0))

    values[torch.as_tensor(is_terminal, device=values.device)] = values.new_tensor(rewards[is_terminal])
    residual = 0.0
    if len(nonterminal_indices):
        neighbours, weights, distances = _retrieve_neighbours(memory, key_of, successors[nonterminal_indices])
        costs = distances.mul_(distance_cost * float(np.abs(rewards[has_reward]).mean()))
        indices = torch.as_tensor(nonterminal_indices, device=values.device)
        step_rewards = values.new_tensor(rewards[nonterminal_indices])
        previous_values = new_values = values[indices]
        for _ in range(sweeps):
            q_values = embedding_bag(neighbours, values[:, None], per_sample_weights=weights, mode="sum")
            previous_values = new_values
            new_values = step_rewards + discount * (q_values.view_as(costs) - costs).amax(1)
            values[indices] = new_values
        residual = float((new_values - previous_values).abs().max())
    memory.set_values(dict(zip(nonempty_actions, values.split(sizes), strict=True)))
    return residual


def _retrieve_neighbours(
    memory: EpisodicMemory, key_of: KeyLookup, step_ids: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    """Read the memory at each step, for the actions that have entries.

    Returns:
        Indices into the concatenated entries of all actions and their weights, both
        [step * action, neighbour], and the weighted mean distances, [step, action].
    """
    rule = memory.get_knn_rule()
    neighbour_count = rule.neighbours if rule else _DEFAULT_NEIGHBOURS
    batch_size = max(1, _MAX_KEY_ELEMENTS_PER_READ // (memory.actions * neighbour_count * memory.key_size))
    for start in range(0, len(step_ids), batch_size):
        batch = slice(start, start + batch_size)
        read = memory.read(key_of(step_ids[batch]), evidence=True, touch=False)
        if read.weights is None or read.entries is None:
            raise InputError(
                f"planning requires {type(memory).__name__}.read to return Read.weights and Read.entries; "
                "add them, or set agent.plan_sweeps=0"
            )
        if start == 0:  # the first read determines the number of neighbours
            sizes = torch.tensor(memory.sizes, device=read.weights.device)
            actions = sizes.nonzero()[:, 0]
            offsets = (sizes.cumsum(0) - sizes)[actions, None]
            weights = read.weights.new_empty(len(step_ids), len(actions), read.weights.shape[-1])
            neighbours = torch.empty_like(weights, dtype=torch.int32)
            distances = weights.new_zeros(weights.shape[:2])
        neighbours[batch] = read.entries[:, actions].clamp(min=0) + offsets
        weights[batch] = read.weights[:, actions]
        if read.distances is not None:
            distances[batch] = (read.weights * read.distances.nan_to_num(posinf=0)).sum(-1)[:, actions]
    pattern = "step action neighbour -> (step action) neighbour"
    return rearrange(neighbours, pattern), rearrange(weights, pattern), distances
