"""The search for the rivals that bind, so that 1,000 classes do not cost 1,000 passes.

Each round steps towards the worst corner of a tight row. That one forward pass bounds
every rival's row from below. The worst offenders are then differentiated.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from captum_mip._boxes.widest import Box
from captum_mip._rows.copies import Copies
from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import Row, by_example, make_row
from captum_mip._rows.slopes import Slopes
from captum_mip._rows.tangents import POOLED, averaged_tangents, tangents_at

# Rivals differentiated per round: fewer use the LP's answer more, but cost more steps.
_PER_ROUND = 3
# The share of the way to the corner that is stepped. The corner itself is too far for a
# derivative; a shorter step drowns in rounding.
_STEP = 1e-3


# Each example's rows, on the CPU.
type Rows = list[list[Row]]


class RivalSearch:
    """A source of up to ``most_rows`` for each example, each averaged over ``n_points``.

    The examples of a block share their passes, and each may be at another point.
    """

    def __init__(self, probe: Probe, copies: Copies, most_rows: int, n_points: int) -> None:
        self._probe, self._copies = probe, copies
        self._most_rows, self._n_points = most_rows, n_points
        self._choosers = [_Chooser(own) for own in probe.margins.isfinite().cpu()]
        self._last: tuple[list[int], Slopes] | None = None

    def __call__(self, rows: Rows, boxes: list[Box]) -> Rows | None:
        found = [
            chooser.tightest(own, box) if len(own) < self._most_rows else None
            for chooser, own, box in zip(self._choosers, rows, boxes, strict=True)
        ]
        if not any(found):
            return None
        # An example that is done goes along, and takes no row.
        tight = [row or own[0] for row, own in zip(found, rows, strict=True)]
        points = [row.point for row in tight]
        is_open = torch.stack(list(map(_Chooser.open, self._choosers, rows, points, strict=True)))
        counts = [
            min(_PER_ROUND, self._most_rows - len(own), left) if row else 0
            for row, own, left in zip(found, rows, is_open.sum(dim=1).tolist(), strict=True)
        ]
        excess = self._excess(tight, boxes).masked_fill(~is_open, -torch.inf)
        new = self.differentiate(points, excess.topk(max(counts)).indices.T)
        return [own + more[:count] for own, more, count in zip(rows, new, counts, strict=True)]

    def differentiate(self, points: list[int], rivals: Tensor) -> Rows:
        """The rows of ``rivals``, of shape [count, examples], at each example's point."""
        probe, rivals = self._probe, rivals.to(self._probe.margins.device)
        if self._n_points > 1:
            tangents = averaged_tangents(probe, self._copies, range(self._n_points), rivals)
        else:
            tangents = tangents_at(probe, self._graph(points), [0], rivals)
        found = by_example([make_row(t, probe.region, keep_corner=True) for t in tangents])
        pairs = zip(found, points, strict=True)
        return [[replace(row, point=point) for row in own] for own, point in pairs]

    def _excess(self, tight: list[Row], boxes: list[Box]) -> Tensor:
        """[examples, rivals]: each one's linearised lead at the worst corner of a ``tight`` row."""
        region, model = self._probe.region, self._probe.model
        lower, upper = region.corners(torch.cat([box.widths for box in boxes]).to(region.x))
        rising = torch.cat([cast(Tensor, row.rising) for row in tight]).to(region.x.device)
        graph = self._graph([row.point for row in tight])
        tensors = model.sample, *model.layout.inputs
        coarsest = max(torch.finfo(t.dtype).eps for t in tensors if t.is_floating_point())
        step = max(_STEP, math.sqrt(coarsest))
        moved = self._probe.margins_at(graph.points.detach().lerp(upper.where(rising, lower), step))
        return ((graph.margins - moved) / step - graph.margins)[0].cpu()

    def _graph(self, points: list[int]) -> Slopes:
        """Only the last pass is kept, so that memory does not grow with the copies."""
        if self._last is None or self._last[0] != points:
            self._last = None
            distinct, places = np.unique(points, return_inverse=True)
            copies = self._copies.at(distinct.tolist())[places.tolist(), range(len(points))]
            self._last = points, self._probe.slopes(copies[None])
        return self._last[1]


class _Chooser:
    """Picks the rows to follow for one example, whose rivals are those that are ``live``."""

    def __init__(self, live: Tensor) -> None:
        self._live = live
        self._followed: set[int] = set()

    def open(self, rows: list[Row], point: int) -> Tensor:
        """[rivals]: those that have no row at ``point`` yet."""
        taken = torch.cat([row.rival for row in rows if row.point == point])
        return self._live.index_fill(0, taken[taken != POOLED], False)

    def tightest(self, rows: list[Row], box: Box) -> Row | None:
        """The row whose corner to step to: the tightest that is still new."""
        loads = torch.cat([row.coefficients for row in rows]) @ box.widths[0]
        excess = (loads - torch.cat([row.limit for row in rows])).numpy()
        # Binding rows tie, and are told apart by their prices and not by rounding.
        excess = np.where(np.array(box.prices) > 0, 0.0, excess - box.slack)
        points = np.array([row.point for row in rows])
        is_pooled = torch.cat([row.rival for row in rows]).numpy() == POOLED
        pooled = dict(zip(points[is_pooled], np.flatnonzero(is_pooled), strict=True))
        searched = set(points[~is_pooled])
        # Expect the rivals at a new point to beat its pooled row as they did elsewhere.
        gains = [excess[points == point].max() - excess[pooled[point]] for point in searched]
        excess[~np.isin(points, list(searched))] += np.mean(gains or [0.0])
        live = {point for point in pooled if point not in searched or self.open(rows, point).any()}
        index = max(
            (index for index, row in enumerate(rows) if row.point in live),
            key=lambda index: (index not in self._followed, excess[index], box.prices[index]),
            default=None,
        )
        if index is None:
            return None
        self._followed.add(index)
        return rows[index]
