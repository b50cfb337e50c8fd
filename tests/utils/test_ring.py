import numpy as np

from memrl.utils.ring import RingArray


def test_ring_array_overwrites_ids_modulo_capacity():
    ring = RingArray(3, dtype=np.int64, fill_value=-1)
    ring[np.array([0, 4])] = [10, 14]
    ring[np.array([3])] = 13
    assert ring[np.array([[0, 1], [2, 3]])].tolist() == [[13, 14], [-1, 13]]
