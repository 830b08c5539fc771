"""The paper's LP for a block of examples: its first rows, and each example's box."""

import math
from dataclasses import dataclass, replace
from itertools import chain, islice

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes.boxes import Boxes, Facts
from captum_mip._boxes.loop import loop
from captum_mip._boxes.plan import Plan, Settings, check_size, make_plan
from captum_mip._boxes.rivals import RivalSearch, Rows
from captum_mip._boxes.widest import Box, solve_box
from captum_mip._region.sizes import default_noise
from captum_mip._rows.copies import Copies
from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import Row, by_example, default_delta, make_rows
from captum_mip._rows.tangents import POOLED, averaged_tangents, pointwise_tangents
from captum_mip._warn import warn

# The default δ is read off this many tangents, which are held until it is known.
_TANGENTS_FOR_DELTA = 21


@dataclass(frozen=True)
class Linearised:
    """A block with its δ, and the rows that need no LP to choose them."""

    probe: Probe
    copies: Copies
    rows: list[Row]
    settings: Settings
    plan: Plan

    @classmethod
    def of(cls, probe: Probe, settings: Settings) -> Linearised:
        region, plan = probe.region, make_plan(settings, probe.n_rivals)
        averaged, ones = settings.smoothing == "mean", torch.ones_like(region.x[:, :1])
        count = (1 if averaged else plan.n_points) * (plan.everywhere or 1) + plan.at_input
        check_size(region.groups.count, count + plan.searched)
        std = default_noise(region) if settings.noise_std is None else settings.noise_std * ones
        copies = Copies(region, std, settings.seed)
        nearest = probe.nearest_rivals(plan.everywhere or plan.at_input).T
        rivals = nearest if plan.everywhere else torch.full_like(probe.target, POOLED)[None]
        take = averaged_tangents if averaged else pointwise_tangents
        tangents = chain(
            take(probe, copies, range(plan.n_points), rivals),
            pointwise_tangents(probe, copies, [0], nearest) if plan.at_input else (),
        )
        first = list(islice(tangents, _TANGENTS_FOR_DELTA))
        if settings.delta is None:
            # Scores reach 2δ, which must stay finite in half precision too.
            largest = probe.model.layout.largest
            region = replace(region, delta=default_delta(first, region).clamp_max(largest / 4))
        else:
            region = replace(region, delta=settings.delta * ones)
        rows = make_rows(chain(first, tangents), count, region, plan.searched > 0)
        if room := probe.function.condition.room:
            for row in rows:
                row.limit.add_(room * (row.coefficients * region.delta).sum(dim=1))
        return cls(replace(probe, region=region), copies, rows, settings, plan)

    def solve(self, backend: lp.Solver, reason: str) -> tuple[Tensor, Boxes]:
        """The widths [examples, 2 groups], and the boxes. ``reason`` is why none holds."""
        region = self.probe.region
        found, exact = self._boxes(backend), self.plan.everywhere > 0
        widths = torch.cat([box.widths for box in found]).to(region.x)
        facts = [Facts("linearised", b.objective, b.rivals, exact, b.slack, reason) for b in found]
        return widths, Boxes.of(region.examples, *region.corners(widths), facts)

    def _boxes(self, backend: lp.Solver) -> list[Box]:
        probe, plan, penalty = self.probe, self.plan, self.settings.penalty or math.inf
        region, rows = probe.region.to(probe.region.x.dtype), by_example(self.rows)
        search = RivalSearch(probe, self.copies, len(self.rows) + plan.searched, plan.search_points)
        if plan.searched and math.isinf(penalty) and not plan.at_input:
            # In the hard LP the nearest rival usually binds, and it sets the least slack.
            nearest = search.differentiate([0] * len(rows), probe.nearest_rivals(1).T)
            rows = [own + more for own, more in zip(rows, nearest, strict=True)]
        latest: dict[int, Box] = {}

        def solve(rows: Rows) -> list[Box]:
            for index, own in enumerate(rows):
                if index not in latest or len(latest[index].prices) < len(own):
                    one = region.take(slice(index, index + 1))
                    latest[index] = solve_box(own, one, penalty, backend)
            return list(latest.values())

        _, boxes = loop(rows, solve, search)
        holding = zip(boxes, (probe.margins >= 0).all(dim=1).tolist(), strict=True)
        if self.settings.penalty == math.inf and any(b.slack and holds for b, holds in holding):
            warn(
                "The hard LP (penalty=math.inf) has no solution, as a noisy copy's row prefers a "
                "rival. It was solved with the least slack; lower noise_std or penalty."
            )
        return boxes
