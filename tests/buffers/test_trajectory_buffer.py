import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memrl.buffers.trajectory_buffer import NO_MATCH, Trajectory, TrajectoryBuffer, TrajectoryIndex

hashes_and_returns = st.tuples(st.lists(st.integers(0, 8), min_size=1, max_size=6), st.integers(-3, 3))


def make_trajectory(hashes, episode_return):
    steps = np.arange(len(hashes))
    return Trajectory(np.array(hashes), steps, np.where(steps == 0, episode_return, 0.0), steps)


@given(st.lists(hashes_and_returns, min_size=1, max_size=30), st.integers(1, 6))
def test_trajectory_buffer_read_matches_reference(episodes, capacity):
    hashes, returns = zip(*episodes, strict=True)
    original = TrajectoryBuffer(capacity)
    expected_ids = []
    for new_id, episode in enumerate(episodes):
        original.write(make_trajectory(*episode))
        ranked_ids = sorted([*expected_ids, new_id], key=lambda index: (-returns[index], len(hashes[index])))
        min_return = np.mean(returns[: new_id + 1][-10:])
        expected_ids = [index for index in ranked_ids[:capacity] if returns[index] >= min_return]
    restored = TrajectoryBuffer(capacity)
    restored.load_state_dict(original.state_dict())
    for state_hash in range(9):
        best_id = next((index for index in expected_ids if state_hash in hashes[index]), None)
        steps = [] if best_id is None else np.flatnonzero(np.array(hashes[best_id]) == state_hash)
        for buffer in original, restored:
            assert buffer.read(state_hash) == (
                TrajectoryIndex(best_id, steps[-1]) if len(steps) else NO_MATCH
            )
            assert buffer.occurs_once_in_best_trajectory(state_hash) == (len(steps) == 1)


def test_trajectory_buffer_read_uses_previous_position_only_for_ambiguous_hash():
    buffer = TrajectoryBuffer(5)
    buffer.write(make_trajectory([0], -9))
    buffer.write(make_trajectory([1, 7, 7, 2, 3], 1))
    buffer.write(make_trajectory([2, 4], 2))
    assert buffer.read(7) == (1, 2)
    assert buffer.read(7, TrajectoryIndex(1, 0)) == (1, 1)
    assert buffer.read(2, TrajectoryIndex(1, 2)) == (2, 0)
