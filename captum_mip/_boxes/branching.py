"""The most valuable box that holds none of the broken points so far, by branch and bound.

A side has a few levels, and a point needs one of each side. A box that holds a broken point
splits into one box for each side that could shut it out. Open boxes are kept from one sample
to the next, which makes all rounds together cost as much as a single integer program.
"""

import numpy as np
from numpy.typing import NDArray

# Boxes that are split at once, and in all.
_AT_ONCE, _MOST_SPLITS = 256, 40_000
# Of a sample's broken points, this many of the hardest to shut out are remembered.
_POINTS_PER_SAMPLE = 96


class Brancher:
    """``worths``, [sides, levels], must not fall with the level. A box is worth their sum."""

    def __init__(self, worths: NDArray[np.floating]) -> None:
        self._worths, self._sides = worths, np.arange(len(worths))
        self._levels = np.arange(worths.shape[1], dtype=np.int8)
        self._points = np.zeros((0, len(worths)), np.int8)
        # An open box stands for all those between its lowest and its highest levels.
        self._highest = np.full((1, len(worths)), self._levels[-1])
        self._lowest, self._values = np.zeros_like(self._highest), self._value(self._highest)
        self._splits = 0

    def __call__(self, broken: NDArray[np.integer]) -> NDArray[np.int8] | None:
        """[sides]: the best levels without these points, [points, sides], or the earlier ones.

        Returns None if there are none, or too many boxes to try.
        """
        new = self._hardest_first(np.unique(broken.astype(np.int8), axis=0))[:_POINTS_PER_SAMPLE]
        self._points = self._hardest_first(np.concatenate([self._points, new]))
        # [sides, levels, bytes]: a bit for each point that a level holds.
        holds = np.packbits(self._points.T[:, None] <= self._levels[:, None], axis=2)
        while len(self._values) and self._splits < _MOST_SPLITS:
            best = np.argpartition(-self._values, min(_AT_ONCE, len(self._values)) - 1)[:_AT_ONCE]
            held = np.bitwise_and.reduce(holds[self._sides[:, None], self._highest[best].T])
            is_broken, first = held.any(axis=1), self._values[best].argmax()
            if not is_broken[first]:
                return self._highest[best[first]]
            hardest = np.unpackbits(held[is_broken], axis=1).argmax(axis=1)
            self._split(best[is_broken], self._points[hardest])
        return None

    def _value(self, levels: NDArray[np.int8]) -> NDArray[np.floating]:
        return self._worths[self._sides, levels].sum(axis=1)

    def _hardest_first(self, points: NDArray[np.int8]) -> NDArray[np.int8]:
        """Splitting at a point that only few and costly cuts shut out leaves few boxes."""
        losses = self._worths[:, -1] - self._worths[self._sides, points - 1]
        return points[(np.exp(-3 * losses) * (points > 0)).sum(axis=1).argsort(kind="stable")]

    def _split(self, boxes: NDArray[np.intp], points: NDArray[np.int8]) -> None:
        """A part shuts the point out by one side and by no earlier one, so none overlap."""
        parents, sides = np.nonzero(points > self._lowest[boxes])
        highest, lowest = self._highest[boxes[parents]], self._lowest[boxes[parents]]
        highest[np.arange(len(sides)), sides] = points[parents, sides] - 1
        lowest = np.maximum(lowest, points[parents] * (self._sides < sides[:, None]))
        self._highest, self._lowest, self._values = (
            np.concatenate([np.delete(old, boxes, axis=0), new])
            for old, new in (
                (self._highest, highest),
                (self._lowest, lowest),
                (self._values, self._value(highest)),
            )
        )
        self._splits += len(boxes)
