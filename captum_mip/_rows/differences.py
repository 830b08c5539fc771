"""Slopes of a model that is only called: one difference for each group at each point."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from captum_mip._region.sizes import default_reach
from captum_mip._rows.slopes import NEAR, Slopes, weighted

if TYPE_CHECKING:
    from captum_mip._rows.probe import Probe

# A point costs one call for each group, and each call holds every feature.
MAX_VALUES = 2**32
_VALUES_AT_ONCE = 2**22


class Differences(Slopes):
    """Each group in turn takes its values from ``others``, which is shaped like the points."""

    def __init__(self, probe: Probe, points: Tensor, others: Tensor | None) -> None:
        region = probe.region
        if region.groups.count * region.x.shape[1] > MAX_VALUES:
            raise ValueError(
                f"With gradients=False, groups × features may be at most {MAX_VALUES:,}; found "
                f"{region.groups.count:,} × {region.x.shape[1]:,}. Give a feature_mask."
            )
        if others is None:
            step = region.scaled(default_reach(region))
            others = region.clamp(points + step)
            others = others.where(others != points, region.clamp(points - step))
        self._probe, self.points, self._steps = probe, points, others - points
        ids = region.groups.spread(torch.arange(region.groups.count, device=points.device)[None])
        # The first of each point's calls changes no group.
        calls = torch.cartesian_prod(
            torch.arange(len(points)), torch.arange(-1, region.groups.count)
        )
        found = []
        for some in calls.to(points.device).split(max(1, _VALUES_AT_ONCE // region.x.numel())):
            point, group = some.T
            found.append(
                probe.margins_at(others[point].where(ids == group[:, None, None], points[point]))
            )
        margins = torch.cat(found)
        probe.check(margins, NEAR)
        margins = margins.unflatten(0, (len(points), -1))
        self.margins, self._changed = margins[:, 0], margins[:, 1:]

    def gradient(self, weights: Tensor) -> Tensor:
        """The shortest gradient that gives each group's fall over its step."""
        groups, weights = self._probe.region.groups, weights.expand_as(self.margins)
        falls = weighted(self.margins[:, None] - self._changed, weights[:, None]).transpose(1, 2)
        lengths = groups.sum(self._steps.square())
        return groups.spread(falls / lengths.where(lengths > 0, 1)) * self._steps
