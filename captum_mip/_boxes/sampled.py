"""A box for a model without gradients: peeled where samples break it, until a fresh one holds.

No search can promise every point of such a box, so the promise is about their share.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._boxes.alone import is_broken
from captum_mip._boxes.loop import loop
from captum_mip._region.points import drawn, needed
from captum_mip._rows.probe import Probe

# At most this share of a box's points break the condition, but for this chance.
_SHARE, _RISK = 0.001, 0.01
# Points that guide a round of peeling.
_POINTS = 1500
# A round ends once this share of its points is left: cuts that fit still fewer are chance.
_LEFT = 0.3
# The weight of the broken points, beside that of all points by their margins.
_BROKEN_WEIGHT = 0.1
# The cuts that are tried on each side.
_CUTS = 12
# What any cut costs, and in a frame, what volume counts beside the reference's values.
_CUT_COST, _VOLUME_COST = 0.005, 0.03
# After so many rounds the whole box shrinks as well, by more each time.
_PATIENCE = 14
# A point at the very end of a side lies within it, whatever the rounding.
_LOOSE = 1 + 1e-6
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class _Sample:
    """Points in the box of ``widths``, [2 groups].

    Attributes:
        needs: [points, 2 groups], the widths that hold each point.
        margins: [points], each one's lowest margin.
        broken: [points].
    """

    widths: Tensor
    needs: Tensor
    margins: Tensor
    broken: Tensor


class Sampler:
    """Samples the box of one example. ``counterexample``, [1, features], is the last one met."""

    def __init__(self, probe: Probe, seed: int) -> None:
        self._probe, self._region = probe, probe.region
        self._generator = torch.Generator().manual_seed(seed)
        self._rounds = self._trials = 0
        # Of a frame: [2 groups, references], the widths that hold the reference's rows, in order.
        self._typical = None
        if (region := probe.region).choices is not None and region.baselines is not None:
            self._typical = (
                needed(region, region.baselines.transpose(0, 1))[:, 0].T.contiguous().sort()[0]
            )
        self.counterexample, self.rival = probe.region.x * torch.nan, -1

    def run(self, widths: Tensor) -> Tensor:
        """[1, 2 groups], within ``widths``."""
        first = self._draw(widths[0], _POINTS)
        widths = loop(first, self._peeled, self._next)[1][None]
        if (needed(self._region, self.counterexample[None])[0] <= widths).all():
            self.counterexample, self.rival = self._region.x * torch.nan, -1
        return widths

    def _next(self, last: _Sample, widths: Tensor) -> _Sample | None:
        self._rounds += 1
        if not widths.any():
            return None
        if last.broken.sum() > 1:
            return self._draw(widths, _POINTS)
        # Each trial gets half of the risk that is left, so that trying again cannot add to it.
        self._trials += 1
        sample = self._draw(
            widths, math.ceil(math.log(_RISK / 2**self._trials) / math.log1p(-_SHARE))
        )
        return sample if sample.broken.any() else None

    def _draw(self, widths: Tensor, count: int) -> _Sample:
        """Fresh points, evenly in each feature. Large ones end with the first run that breaks."""
        region, parts = self._region, []
        for run in torch.arange(count).split(max(64, _VALUES_AT_ONCE // region.x.numel())):
            shares = torch.rand(len(run), 1, region.x.shape[1], generator=self._generator)
            points = drawn(region, widths[None], shares.to(region.x))
            margins = self._probe.margins_at(points)
            broken, (lowest, rivals) = (
                is_broken(self._probe, margins)[:, 0],
                margins[:, 0].min(dim=1),
            )
            parts.append((needed(region, points)[:, 0], lowest, broken))
            if broken.any():
                worst = int(lowest.argmin())
                if lowest[worst] < 0:
                    self.counterexample, self.rival = points[worst], int(rivals[worst])
                break
        return _Sample(widths, *(torch.cat(each) for each in zip(*parts, strict=True)))

    def _peeled(self, sample: _Sample) -> Tensor:
        """Cut, time and again, the side that removes most risk for what it gives up."""
        region, widths, needs = self._region, sample.widths.clone(), sample.needs
        if not sample.broken.any():
            return widths
        # Few points break, and they fit any cut. Low margins show where the cause lies.
        ranks = (sample.margins.argsort().argsort() + 0.5) / len(needs)
        risks = (-torch.special.ndtri(ranks)).exp()
        risks = risks.to(needs) + sample.broken * (
            _BROKEN_WEIGHT * risks.sum() / sample.broken.sum()
        )
        shares = torch.linspace(0, 1, _CUTS + 1)[:-1].to(widths) ** 1.5
        cuts = region.whole_steps(widths * shares[:, None, None])[:, 0].T.contiguous()
        # For each side and point, the first cut that would keep it.
        places = torch.searchsorted(cuts * _LOOSE, needs.T.contiguous())
        left = torch.ones_like(sample.broken)
        while (sample.broken & left).any() and left.sum() > _LEFT * len(left):
            risk, count = (_kept(places, each * left) for each in (risks, torch.ones_like(risks)))
            lost = 1 - count[:, :-1] / count[:, -1:]
            # How much safer the points become that are left, less what chance would give.
            gain = (risk[:, -1:] / risk[:, :-1] * (1 - lost)).log()
            gain = gain - (risks * left).norm() / risk[:, -1:] * (lost / (1 - lost)).sqrt()
            worth = (gain / self._cost(widths, cuts, lost)).where(
                (lost > 0) & (lost < 1), -torch.inf
            )
            side, place = divmod(int(worth.argmax()), _CUTS)
            if not worth[side, place] > -torch.inf:
                # Even the narrowest cut keeps no point, so the cause lies nearer to the input.
                widths *= 0.5
                break
            widths[side] = cuts[side, place]
            left &= places[side] <= place
        # Among many features to a group, every point lies near every side, and peeling is blind.
        late = self._rounds - (_PATIENCE if region.groups.ids is None else 0)
        return region.whole_steps(widths[None] * 0.8 ** max(0, late))[0]

    def _cost(self, widths: Tensor, cuts: Tensor, lost: Tensor) -> Tensor:
        """[2 groups, cuts]: the volume that each cut gives up or, of a frame, the real values."""
        if self._typical is None:
            return _CUT_COST - (1 - lost).log()
        ends = torch.cat([cuts, widths[:, None]], dim=1) * _LOOSE
        held = torch.searchsorted(self._typical, ends) / self._typical.shape[1]
        return _CUT_COST + held[:, -1:] - held[:, :-1] - _VOLUME_COST * (1 - lost).log()


def _kept(places: Tensor, values: Tensor) -> Tensor:
    """[2 groups, cuts + 1]: the sum of ``values`` over the points that each cut keeps, and all."""
    sums = values.new_zeros(len(places), _CUTS + 1).scatter_add_(
        1, places, values.expand_as(places)
    )
    return sums.cumsum(dim=1)
