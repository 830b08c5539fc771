"""The search for the rivals that bind, so that 1,000 classes do not cost 1,000 passes.

Each round solves the LP so far and steps towards the worst corner of a tight row. That
one forward pass bounds every rival's row from below. The worst offenders are then
differentiated, and their rows added.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from captum_mip import lp
from captum_mip.boxes import BoxSolver
from captum_mip.linearize import Graph, Subject
from captum_mip.noise import Copies
from captum_mip.plan import Plan
from captum_mip.rows import Row, make_row
from captum_mip.tangents import POOLED, Tangent, averaged_tangents, tangents_at

# Rivals differentiated per round: fewer use the LP's answer more, but cost more steps.
_PER_ROUND = 3
# The share of the way to the corner that is stepped. The corner itself is too far for a
# derivative; a shorter step drowns in rounding.
_STEP = 1e-3


class RivalSearch:
    """Adds rows to the LP of one example."""

    def __init__(self, subject: Subject, copies: Copies, plan: Plan, solver: BoxSolver) -> None:
        self._subject, self._copies, self._plan, self._solver = subject, copies, plan, solver
        self._last: tuple[int, Graph] | None = None

    def extend(self, rows: list[Row]) -> list[Row]:
        """``rows``, and those that the plan's budget finds."""
        rows, end = list(rows), len(rows) + self._plan.search
        if math.isinf(self._solver.penalty) and not self._plan.cover:
            # In the hard LP the nearest rival usually binds, and it sets the least slack.
            rows += self._differentiate(0, self._subject.nearest_rivals(1)[0])
        followed: set[int] = set()
        while len(rows) < end:
            solution = self._solver.solve(rows)
            index = self._most_promising(rows, solution, followed)
            followed.add(index)
            point = rows[index].point
            is_open = self._open(rows, point)
            excess = self._excess(rows[index], self._solver.widths(solution))
            count = min(_PER_ROUND, end - len(rows), int(is_open.sum()))
            offenders = excess.masked_fill(~is_open, -torch.inf).topk(count).indices
            rows += self._differentiate(point, offenders)
        return rows

    def _open(self, rows: list[Row], point: int) -> Tensor:
        """The rivals that have no row at ``point`` yet."""
        is_open = self._subject.is_rival[0]
        taken = torch.cat([row.rival for row in rows if row.point == point])
        is_open[taken[taken != POOLED]] = False
        return is_open

    def _most_promising(self, rows: list[Row], solution: lp.Solution, followed: set[int]) -> int:
        """The index of the row whose corner to step to: the tightest that is still new."""
        widths = self._solver.widths(solution)
        excess = np.array([float((row.coefficients * widths).sum() - row.limit) for row in rows])
        # Binding rows tie, and are told apart by their prices and not by rounding.
        excess = np.where(solution.prices > 0, 0.0, excess - solution.slack)
        points = np.array([row.point for row in rows])
        pooled = {row.point: index for index, row in enumerate(rows) if row.rival == POOLED}
        searched = {row.point for row in rows if row.rival != POOLED}
        # Expect the rivals at a new point to beat its pooled row as they did elsewhere.
        gains = [excess[points == point].max() - excess[pooled[point]] for point in searched]
        excess[~np.isin(points, list(searched))] += np.mean(gains or [0.0])
        live = {point for point in pooled if self._open(rows, point).any()}
        return max(
            (index for index, row in enumerate(rows) if row.point in live),
            key=lambda index: (index not in followed, excess[index], solution.prices[index]),
        )

    def _excess(self, tight: Row, widths: Tensor) -> Tensor:
        """Each rival's linearised lead at the worst corner of ``tight``."""
        assert tight.rising is not None
        lower, upper = self._subject.block.box(widths, self._solver.delta)
        graph = self._graph(tight.point)
        start, model = graph.points.detach(), self._subject.goal.reading.model
        coarsest = max(torch.finfo(t.dtype).eps for t in (model.sample, *model.layout.inputs))
        step = max(_STEP, math.sqrt(coarsest))
        moved = self._subject.margins_at(start.lerp(torch.where(tight.rising, upper, lower), step))
        return ((graph.margins - moved) / step - graph.margins)[0, 0]

    def _graph(self, point: int) -> Graph:
        """Only the last pass is kept, so that memory does not grow with the copies."""
        if self._last is None or self._last[0] != point:
            self._last = None
            self._last = point, self._subject.graph(self._copies.at([point]))
        return self._last[1]

    def _differentiate(self, point: int, rivals: Tensor) -> list[Row]:
        subject, graph = self._subject, self._graph(point)
        tangents: Iterator[Tangent]
        if self._plan.search_averaged:
            points = range(self._plan.n_points)
            tangents = averaged_tangents(subject, self._copies, points, rivals[:, None], graph)
        else:
            tangents = tangents_at(subject, graph, [point], rivals[:, None])
        return [make_row(t, subject.block, self._solver.delta, keep_corner=True) for t in tangents]
