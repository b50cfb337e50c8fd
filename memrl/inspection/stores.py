"""Size, age and usage statistics of an agent's stores."""

from dataclasses import dataclass

import numpy as np

from memrl.inspection.training_history import InspectedRun, TrainingHistory
from memrl.memory.base import Store


@dataclass(frozen=True)
class StoreSummary:
    """The size, age and usage of one store. A field is None where the store does not track it.

    An entry's age is the number of observations that training saw after its source step.

    Attributes:
        name: The dotted name of the agent's member, such as `danger.memory`.
        kind: The name of the store's class.
        size: The number of entries.
        capacity: The maximum number of entries, over all actions.
        sizes: The number of entries for each action.
        median_age: The median age of the entries.
        oldest_age: The maximum age of the entries.
        used: The fraction of entries that training retrieved or rewrote after their first write.
        frames_kept: The fraction of entries whose observation is still in the replay buffer.
    """

    name: str
    kind: str
    size: int
    capacity: int | None = None
    sizes: list[int] | None = None
    median_age: int | None = None
    oldest_age: int | None = None
    used: float | None = None
    frames_kept: float | None = None


def summarize_stores(run: InspectedRun, history: TrainingHistory | None = None) -> list[StoreSummary]:
    """Summarize every `Store` among the agent's members.

    Args:
        run: The run whose agent has the stores.
        history: The run's history, if the caller has already built it.
    """
    history = history or TrainingHistory(run)
    stores = run.agent.find_members(Store)  # type: ignore[type-abstract]
    return [_summarize_store(name, store, history) for name, store in stores.items()]


def _summarize_store(name: str, store: Store, history: TrainingHistory) -> StoreSummary:
    statistics = store.get_statistics()
    sources = np.empty(0, np.int64) if statistics.sources is None else statistics.sources
    ages = history.get_ages(sources[history.is_training_step(sources)])
    has_ages = len(ages) > 0
    return StoreSummary(
        name=name,
        kind=type(store).__name__,
        size=len(store),
        capacity=statistics.capacity,
        sizes=statistics.sizes,
        median_age=int(np.median(ages)) if has_ages else None,
        oldest_age=int(ages.max()) if has_ages else None,
        used=statistics.used_fraction,
        frames_kept=float(history.is_stored(sources).mean()) if has_ages else None,
    )
