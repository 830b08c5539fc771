"""A box that holds on the real model: search it, cut off what is found, and shrink."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes.attack import Attacker, Effort, Finds
from captum_mip._boxes.box import Box, solve_box
from captum_mip._boxes.loop import loop
from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import Row, make_row
from captum_mip._rows.tangents import POOLED


@dataclass(frozen=True)
class _Schedule:
    """Rounds of cutting with a quick search, then shrinking until a thorough one fails.

    ``reserve`` is the share of each rival's margin that a search must leave standing, in case
    another one is longer or luckier. ``shrink`` is how far below the last find a broken box is
    cut back: a smaller one costs width and saves searches.
    """

    rounds: int
    cuts: int
    quick: Effort
    thorough: Effort
    halvings: int
    reserve: float
    shrink: float


# On small inputs, starts cost next to nothing in one batch, and local optima abound.
_SMALL = _Schedule(30, 8, Effort(100, 48, 12), Effort(100, 1000, 60), 8, reserve=0.01, shrink=0.99)
# On large ones each start is a pass per step, any start climbs about as high, and a
# longer climb always gains more.
_LARGE = _Schedule(4, 3, Effort(3, 3, 8), Effort(3, 3, 100), 5, reserve=0.5, shrink=0.7)
_LARGE_FROM_FEATURES = 2048
# Shrinking gives up on all width after so many tries.
_MOST_SHRINKS = 50
# Cutting ends once shrinking to this share would do.
_CLOSE = 0.996
# The enlargements of the final box in which a counterexample is looked for.
_OUTSIDE = (1.05, 1.5, 3.0)


class Refinement:
    """Refines the hard box of one example, whose target is its prediction."""

    def __init__(self, probe: Probe, backend: lp.Solver, seed: int) -> None:
        self._probe, self._backend = probe, backend
        self._attacker = Attacker(probe, seed)
        self._schedule = _LARGE if probe.region.x.numel() > _LARGE_FROM_FEATURES else _SMALL
        self._levels = self._schedule.reserve * probe.margins[0]
        self._met: list[Tensor] = []

    def run(self, rows: list[Row]) -> Box:
        widths, finds = self._cut(self._with_reserve(rows) or rows)
        widths, finds = self._shrink(widths, finds)
        finds = self._look_outside(widths, finds)
        rivals = () if finds is None else tuple(finds.rivals.unique().tolist())
        return Box(
            widths, 0.0, float(widths.sum()), rivals, (), *self._nearest_counterexample(widths)
        )

    def _cut(self, rows: list[Row]) -> tuple[Tensor, Finds | None]:
        """Add rows at counterexamples. Returns the box that promises most once shrunk."""
        region = self._probe.region
        tried: list[tuple[Tensor, Finds | None]] = []

        def source(rows: list[Row], box: Box) -> list[Row] | None:
            known = tried[-1][1] if tried else None
            finds = self._search(box.widths, self._schedule.quick, known)
            if finds is None:
                tried[:] = [(box.widths, known)]
                return None
            share, crossings = self._cross(finds)
            tried.append((share * box.widths, finds))
            if share > _CLOSE or len(tried) == self._schedule.rounds:
                return None
            tangents = self._attacker.tangents(crossings, finds.rivals)
            return rows + self._with_reserve([make_row(t, region) for t in tangents])

        loop(
            rows, partial(solve_box, region=region, penalty=math.inf, backend=self._backend), source
        )
        return max(tried, key=lambda each: float(each[0].sum()))

    def _with_reserve(self, rows: list[Row]) -> list[Row]:
        """The rows aimed a little above the reserve, without those that would leave no box."""
        # A pooled row stands for no one rival, and gets the nearest one's reserve.
        least = self._levels.min()
        reserves = [least if row.rival == POOLED else self._levels[row.rival] for row in rows]
        lowered = [
            replace(row, limit=row.limit - 1.5 * reserve)
            for row, reserve in zip(rows, reserves, strict=True)
        ]
        return [row for row in lowered if row.limit > 0]

    def _shrink(self, widths: Tensor, finds: Finds | None) -> tuple[Tensor, Finds | None]:
        """Scale the box down until the thorough search fails in it."""
        for attempt in range(_MOST_SHRINKS):
            found = self._search(widths, self._schedule.thorough, finds)
            if found is None:
                return widths, finds
            finds = found
            # A box that keeps breaking is cut back by more each time.
            widths = widths * self._cross(finds)[0] * self._schedule.shrink ** (attempt + 1)
        return torch.zeros_like(widths), finds

    def _look_outside(self, widths: Tensor, finds: Finds | None) -> Finds | None:
        """Meet a counterexample just beyond the box, which shows why it ends there."""
        n_met = len(self._met)
        for factor in _OUTSIDE:
            wider = (factor * widths).minimum(self._probe.region.delta)
            finds = self._search(wider, self._schedule.quick, finds) or finds
            if len(self._met) > n_met:
                break
        return finds

    def _search(self, widths: Tensor, effort: Effort, known: Finds | None) -> Finds | None:
        """The worst few points that break into the reserve, if there are any."""
        lower, upper = self._probe.region.corners(widths)
        finds = self._attacker.search(lower, upper, effort, known)
        broken = finds.take(finds.margins < self._levels[finds.rivals])
        if not len(broken.margins):
            return None
        # Starts that met in one point have the same margin.
        _, distinct = np.unique(broken.margins.cpu().numpy(), return_index=True)
        if broken.margins.min() < 0:
            self._met.append(broken.points[broken.margins.argmin()][None])
        return broken.take(torch.from_numpy(distinct[: self._schedule.cuts]))

    def _cross(self, finds: Finds) -> tuple[float, Tensor]:
        """The share of the box that leaves out all finds, and where the way to each breaks."""
        levels = self._levels[finds.rivals]
        safe, broken = self._attacker.crossings(finds, levels, self._schedule.halvings)
        crossings = self._probe.region.x.lerp(finds.points, broken[:, None, None])
        return max(float(safe.min()), float(broken.min()) / 2), crossings

    def _nearest_counterexample(self, widths: Tensor) -> tuple[Tensor, int]:
        probe, region = self._probe, self._probe.region
        if not self._met:
            return torch.full_like(region.x, torch.nan), -1
        points = torch.cat(self._met)
        outside = points - points.clamp(*region.corners(widths))
        distances = (outside / region.scaled(torch.ones_like(region.x))).nan_to_num().norm(dim=-1)
        point = points[distances.argmin()][None]
        margin, rival = probe.margins_at(point)[0].min(dim=1)
        # Walk back towards the input, but stay clear of the boundary and of rounding.
        _, share = self._attacker.crossings(
            Finds(point, margin, rival), margin / 20, self._schedule.halvings
        )
        point = region.x.lerp(point, share)
        return point[0], int(probe.margins_at(point).argmin())
