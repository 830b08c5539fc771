"""The search for a narrow table's box, against trying every box."""

import itertools

import numpy as np
import pytest

from captum_mip._boxes.branching import Brancher


@pytest.mark.parametrize("seed", range(10))
def test_every_round_gives_the_best_box_without_a_broken_point(seed):
    rng = np.random.default_rng(seed)
    worths = (rng.random((5, 4)) * (rng.random((5, 4)) < 0.8)).cumsum(axis=1)
    boxes = np.array(list(itertools.product(range(4), repeat=5)))
    branch = Brancher(worths)
    for _ in range(6):
        points = rng.integers(4, size=(8, 5)) * (rng.random((8, 5)) < 0.7)
        points = points[points.any(axis=1)]
        boxes = boxes[~(points <= boxes[:, None]).all(axis=2).any(axis=1)]
        found = branch(points)
        assert (boxes == found).all(axis=1).any()
        assert worths[range(5), found].sum() == worths[range(5), boxes].sum(axis=1).max()


def test_no_box_shuts_out_the_input_itself():
    assert Brancher(np.ones((2, 3)))(np.zeros((1, 2), int)) is None
