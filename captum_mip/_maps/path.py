"""A path of LPs, each with rows taken where the last one's box reaches.

A step frees the groups that the rows so far find cheapest, goes to that box on the real
model, and adds the gradients there to the rows. Where the condition held, the next box is
larger, and otherwise smaller, so the path follows the edge of the largest box. A group's
score is its price: how long it stays held as the box grows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes.loop import loop
from captum_mip._boxes.plan import Settings
from captum_mip._maps.courses import Course, pace
from captum_mip._maps.edge import Edge
from captum_mip._maps.prices import binding, freedom
from captum_mip._region import has_integers
from captum_mip._rows.probe import Probe
from captum_mip._rows.tangents import closeness

# This many of the nearest rivals are dealt out in turn to two halves, which share the rest.
_DEALT = 64
# How far a row's limit follows its margin: the row of a broken margin binds.
_PULL = 0.3


def path_points(probe: Probe, settings: Settings) -> int:
    """The points of a path, each of which costs one gradient."""
    default = pace(probe.region, probe.model.gradients)[0]
    count = default if settings.n_samples is None else max(settings.n_samples, 1)
    return min(count, settings.max_rivals) if isinstance(settings.max_rivals, int) else count


@dataclass(frozen=True)
class _Rows:
    """The running rows, one of each kind, after ``count`` points.

    Attributes:
        totals: [kinds, examples, columns], summed over each kind's points.
        signed: [kinds, examples, groups], likewise.
    """

    count: int
    totals: Tensor
    signed: Tensor


class Path:
    """The path of one block along one course."""

    def __init__(
        self, probe: Probe, course: Course, settings: Settings, backend: lp.Solver
    ) -> None:
        self._probe = replace(probe, region=course.region)
        self._course, self._signed = course, settings.signed
        self._n_points = path_points(probe, settings)
        has_ids = has_integers(probe.model.layout.inputs)
        # On a table a solver would take far longer than the model, so the rows are merged.
        self._backend = None if probe.region.is_table and not has_ids else backend
        self._per_step = course.per_step(self._n_points)
        self._halves, nearest = _halves(probe.margins)
        self._kinds = min(len(nearest) * course.kinds, self._n_points)
        kind_halves = [kind % len(nearest) for kind in range(self._kinds)]
        # [kinds, examples]: the weight of each kind's row, and the lead at its last point.
        self._duals = closeness(nearest.T).T[kind_halves]
        if course.is_rough:
            self._duals.fill_(1 / self._kinds)
        self._leads = torch.zeros_like(self._duals)
        self._edge = Edge(probe.margins, probe.function.condition.room)

    def scores(self) -> Tensor:
        rows, answer = loop(self._step(None, None), self._solve, self._next)
        prices, weights = answer
        if self._signed:
            prices = (self._means(rows.signed, rows.count) * weights).sum(dim=0)
        return self._course.scores(prices, self._signed)

    def _means(self, totals: Tensor, count: int) -> Tensor:
        kinds = range(min(self._kinds, count))
        counts = totals.new_tensor([[[len(range(kind, count, self._kinds))]] for kind in kinds])
        return totals[: len(kinds)] / counts

    def _solve(self, rows: _Rows) -> tuple[Tensor, Tensor]:
        """The columns' prices, and the rows' weights: their duals, averaged along the path."""
        means = self._means(rows.totals, rows.count)
        if self._course.is_rough:
            mean = rows.totals.sum(dim=0) / rows.count
            means = mean.lerp(means, self._course.distinct)
        costs, kinds = self._course.costs(means), len(means)
        if self._backend is not None:
            free = self._free((costs * self._duals[:kinds, :, None]).sum(dim=0))
            limits = (costs * free).sum(dim=2) * (1 + _PULL * self._leads[:kinds])
            self._duals[:kinds] += (
                binding(costs, limits, self._backend) * self._per_step / self._n_points
            )
        weights = self._duals[:kinds, :, None]
        return (costs * weights).sum(dim=0), weights

    def _free(self, prices: Tensor) -> Tensor:
        return freedom(prices, self._edge.share, self._course.softness)

    def _next(self, rows: _Rows, answer: tuple[Tensor, Tensor]) -> _Rows | None:
        return None if rows.count == self._n_points else self._step(rows, answer[0])

    def _step(self, rows: _Rows | None, prices: Tensor | None) -> _Rows:
        start = 0 if rows is None else rows.count
        numbers = range(start, min(start + self._per_step, self._n_points))
        points, moves = self._course.points(numbers, None if prices is None else self._free(prices))
        gradients, margins, weights, lowest = self._measure(points, moves, numbers)
        gradients = self._course.trusted(gradients, moves, margins, weights)
        new, signed = self._course.rows(gradients, moves, numbers)
        if rows is None:
            rows = _Rows(0, *(t.new_zeros(self._kinds, *t.shape[1:]) for t in (new, signed)))
            self._edge.begin(lowest)
        kinds = torch.tensor([number % self._kinds for number in numbers], device=new.device)
        rows.totals.index_add_(0, kinds, new)
        if self._signed:
            rows.signed.index_add_(0, kinds, signed * self._signs(weights))
        # Merged rows have no limits, so there the leads only size a later box.
        if self._backend is not None or 0 < start < numbers.stop < self._n_points:
            leads = self._edge.leads(lowest)
            self._leads[kinds[-self._kinds :]] = leads[-self._kinds :]
            if start:
                self._edge.follow(leads, len(numbers) / max(self._n_points - self._per_step, 12))
        return _Rows(numbers.stop, rows.totals, rows.signed)

    def _measure(self, points: Tensor, moves: Tensor, numbers: range) -> Sequence[Tensor]:
        """At each point: its half's gradient, the margins, their weights, and the lowest one."""
        probe, found = self._probe, []
        others = None if probe.model.gradients else self._course.others(points, moves, numbers)
        for run in probe.passes(range(len(points))):
            some = slice(run[0], run[-1] + 1)
            graph = probe.slopes(points[some], None if others is None else others[some])
            lowest = graph.margins.amin(dim=2, keepdim=True)
            own = graph.margins + self._halves[[n % len(self._halves) for n in numbers[some]]]
            # A slope should be that of the class against all rivals, and not the nearest alone.
            if self._course.gives_slopes:
                weights = closeness(own).nan_to_num()
            else:
                weights = (-own / self._edge.scale(lowest)).softmax(dim=2).nan_to_num()
            found.append((graph.gradient(weights), graph.margins, weights, lowest))
            del graph  # Free its activations before the next pass.
        return found[0] if len(found) == 1 else [*map(torch.cat, zip(*found, strict=True))]

    def _signs(self, weights: Tensor) -> Tensor:
        """Against baselines a score supports the margin, unless a value is held on both sides."""
        probe = self._probe
        signs = probe.function.condition.signs(probe.margins)
        turned = (weights * signs).sum(dim=2, keepdim=True)
        if self._course.gives_slopes:
            return turned
        return turned.where(probe.margins.isfinite().all(dim=1, keepdim=True), 1)


def _halves(margins: Tensor) -> tuple[Tensor, Tensor]:
    """[halves, examples, rivals], infinite outside each half, and its nearest margin.

    Rivals that pull a feature in opposite directions would cancel in one pooled gradient.
    """
    nearest, order = margins.topk(min(_DEALT, margins.shape[1]), largest=False)
    if nearest.shape[1] < 2 or nearest[:, 1].isposinf().all():
        return torch.zeros_like(margins)[None], nearest.T[:1]
    halves = [
        torch.zeros_like(margins).scatter_(1, order[:, 1 - h :: 2], torch.inf) for h in (0, 1)
    ]
    return torch.stack(halves), nearest.T[:2]
