"""The search for the rivals that bind, so that 1,000 classes do not cost 1,000 passes.

Each round steps towards the worst corner of a tight row. That one forward pass bounds
every rival's row from below. The worst offenders are then differentiated.
"""

import math

import numpy as np
import torch
from torch import Tensor

from captum_mip._boxes.widest import Box
from captum_mip._rows.copies import Copies
from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import Row, make_row
from captum_mip._rows.slopes import Slopes
from captum_mip._rows.tangents import POOLED, averaged_tangents, tangents_at

# Rivals differentiated per round: fewer use the LP's answer more, but cost more steps.
_PER_ROUND = 3
# The share of the way to the corner that is stepped. The corner itself is too far for a
# derivative; a shorter step drowns in rounding.
_STEP = 1e-3


class RivalSearch:
    """A source of up to ``most_rows`` for one example, each averaged over ``n_points``."""

    def __init__(self, probe: Probe, copies: Copies, most_rows: int, n_points: int) -> None:
        self._probe, self._copies = probe, copies
        self._most_rows, self._n_points = most_rows, n_points
        self._followed: set[int] = set()
        self._last: tuple[int, Slopes] | None = None

    def __call__(self, rows: list[Row], box: Box) -> list[Row] | None:
        index = self._most_promising(rows, box) if len(rows) < self._most_rows else None
        if index is None:
            return None
        self._followed.add(index)
        point = rows[index].point
        is_open = self._open(rows, point)
        excess = self._excess(rows[index], box.widths).masked_fill(~is_open, -torch.inf)
        count = min(_PER_ROUND, self._most_rows - len(rows), int(is_open.sum()))
        return rows + self.differentiate(point, excess.topk(count).indices)

    def differentiate(self, point: int, rivals: Tensor) -> list[Row]:
        """The rows of ``rivals``, of shape [count], at one point."""
        probe, rivals = self._probe, rivals[:, None]
        if self._n_points > 1:
            tangents = averaged_tangents(probe, self._copies, range(self._n_points), rivals)
        else:
            tangents = tangents_at(probe, self._graph(point), [point], rivals)
        return [make_row(tangent, probe.region, keep_corner=True) for tangent in tangents]

    def _open(self, rows: list[Row], point: int) -> Tensor:
        """[rivals]: those that have no row at ``point`` yet."""
        taken = torch.cat([row.rival for row in rows if row.point == point])
        return self._probe.margins[0].isfinite().index_fill(0, taken[taken != POOLED], False)

    def _most_promising(self, rows: list[Row], box: Box) -> int | None:
        """The index of the row whose corner to step to: the tightest that is still new."""
        loads = torch.cat([row.coefficients for row in rows]) @ box.widths[0]
        excess = (loads - torch.cat([row.limit for row in rows])).cpu().numpy()
        # Binding rows tie, and are told apart by their prices and not by rounding.
        excess = np.where(np.array(box.prices) > 0, 0.0, excess - box.slack)
        points = np.array([row.point for row in rows])
        is_pooled = torch.cat([row.rival for row in rows]).cpu().numpy() == POOLED
        pooled = dict(zip(points[is_pooled], np.flatnonzero(is_pooled), strict=True))
        searched = set(points[~is_pooled])
        # Expect the rivals at a new point to beat its pooled row as they did elsewhere.
        gains = [excess[points == point].max() - excess[pooled[point]] for point in searched]
        excess[~np.isin(points, list(searched))] += np.mean(gains or [0.0])
        live = {point for point in pooled if point not in searched or self._open(rows, point).any()}
        return max(
            (index for index, row in enumerate(rows) if row.point in live),
            key=lambda index: (index not in self._followed, excess[index], box.prices[index]),
            default=None,
        )

    def _excess(self, tight: Row, widths: Tensor) -> Tensor:
        """[rivals]: each one's linearised lead at the worst corner of ``tight``."""
        assert tight.rising is not None
        lower, upper = self._probe.region.corners(widths)
        graph, model = self._graph(tight.point), self._probe.model
        tensors = model.sample, *model.layout.inputs
        coarsest = max(torch.finfo(t.dtype).eps for t in tensors if t.is_floating_point())
        step = max(_STEP, math.sqrt(coarsest))
        corner = torch.where(tight.rising, upper, lower)
        moved = self._probe.margins_at(graph.points.detach().lerp(corner, step))
        return ((graph.margins - moved) / step - graph.margins)[0, 0]

    def _graph(self, point: int) -> Slopes:
        """Only the last pass is kept, so that memory does not grow with the copies."""
        if self._last is None or self._last[0] != point:
            self._last = None
            self._last = point, self._probe.slopes(self._copies.at([point]))
        return self._last[1]
