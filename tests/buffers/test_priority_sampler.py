import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memrl.buffers.priority_sampler import PrioritySampler


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0, 8.0]), min_size=1, max_size=30).filter(any).map(np.array))
def test_priority_sampler_samples_proportionally(priorities):
    sampler = PrioritySampler(len(priorities))
    slots = np.arange(len(priorities))
    sampler.update_priorities(slots, 3.0)
    sampler.update_priorities(slots, priorities)
    frequencies = np.bincount(sampler.sample(np.random.default_rng(0), 5000), minlength=len(slots)) / 5000
    assert frequencies == pytest.approx(priorities / priorities.sum(), abs=0.03)
    assert not frequencies[priorities == 0].any()
