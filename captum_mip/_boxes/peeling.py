"""Cut a box's sides until it holds none of a sample's broken points, at the least loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._region import Region
from captum_mip._region.points import needed

# Peeling ends once this share of the points is left: cuts that fit still fewer are chance.
_LEFT = 0.3
# The weight of the broken points, beside that of all points by their margins.
_BROKEN_WEIGHT = 0.1
# The cuts that are tried on each side.
_CUTS = 16
# What any cut costs, and in a frame, what volume counts beside the reference's values.
_CUT_COST, _VOLUME_COST = 0.015, 0.03
# A point at the very end of a side lies within it, whatever the rounding.
LOOSE = 1 + 1e-6


@dataclass(frozen=True)
class Sample:
    """Points, [points, 1, features], in the box of ``widths``, [2 groups].

    Attributes:
        margins: [points], each one's lowest margin.
        broken: [points].
    """

    widths: Tensor
    points: Tensor
    margins: Tensor
    broken: Tensor


class Peeler:
    """Peels the boxes of one example's region."""

    def __init__(self, region: Region) -> None:
        self._region, self._typical = region, None
        # Of a frame: [2 groups, references], the widths that hold the reference's rows, in order.
        if region.choices is not None and region.baselines is not None:
            self._typical = (
                needed(region, region.baselines.transpose(0, 1))[:, 0].T.contiguous().sort()[0]
            )

    def __call__(self, sample: Sample, n_near: int) -> Tensor:
        """Cut, time and again, the side that removes most risk for what it gives up.

        The ``n_near`` points of lowest margin must go too, whether they broke or not.
        """
        widths, sides = sample.widths.clone(), sample.widths.nonzero()[:, 0]
        cuts, covers = (each[sides] for each in self.cuts(widths))
        needs = needed(self._region, sample.points)[:, 0].T[sides].contiguous()
        places = first_holding(cuts, needs)
        risks = _risks(sample).to(widths)
        weights = torch.stack([risks, torch.ones_like(risks)])
        kept, left = _kept(places, weights), torch.ones_like(sample.broken)
        must_go = sample.broken.index_fill(0, sample.margins.argsort()[:n_near], True)
        while (must_go & left).any() and left.sum() > _LEFT * len(left):
            risk, count = kept
            lost = 1 - count[:, :-1] / count[:, -1:]
            # How much safer the points become that are left, less what chance would give.
            gain = (risk[:, -1:] / risk[:, :-1] * (1 - lost)).log()
            gain = gain - (risks * left).norm() / risk[:, -1:] * (lost / (1 - lost)).sqrt()
            worth = (gain / self._cost(covers, lost)).where((lost > 0) & (lost < 1), -torch.inf)
            side, place = divmod(int(worth.argmax()), _CUTS)
            if not worth[side, place] > -torch.inf:
                return _nearer(widths, sides, needs[:, left], covers)
            widths[sides[side]], covers[side, -1] = cuts[side, place], covers[side, place]
            gone = (left & (places[side] > place)).nonzero()[:, 0]
            kept, left[gone] = kept - _kept(places[:, gone], weights[:, gone]), False
        return widths

    def cuts(self, widths: Tensor) -> tuple[Tensor, Tensor]:
        """[2 groups, cuts + 1]: widths up to ``widths``, and the real values that they hold."""
        cuts = widths[:, None] * torch.linspace(0, 1, _CUTS + 1).to(widths) ** 1.5
        if self._typical is not None:
            # Half of the cuts follow the reference, whose values may crowd into a small part.
            first, last = self._held(cuts[:, ::_CUTS]).split(1, dim=1)
            ranks = first + (last - first) * torch.linspace(0, 1, _CUTS // 2 + 2)[1:-1]
            real = self._typical.gather(1, (ranks - 1).round().long().clamp_min(0))
            cuts = torch.cat([cuts[:, ::2], real.minimum(widths[:, None])], dim=1).sort().values
        cuts = self._region.whole_steps(cuts.T[:, None])[:, 0].T.contiguous()
        if self._typical is None:
            return cuts, torch.zeros_like(cuts)
        return cuts, self._held(cuts) / self._typical.shape[1]

    def _held(self, widths: Tensor) -> Tensor:
        assert self._typical is not None
        return torch.searchsorted(self._typical, widths * LOOSE, right=True)

    def _cost(self, covers: Tensor, lost: Tensor) -> Tensor:
        """[sides, cuts]: the volume that each cut gives up or, of a frame, the real values."""
        if self._typical is None:
            return _CUT_COST - (1 - lost).log()
        return _CUT_COST + covers[:, -1:] - covers[:, :-1] - _VOLUME_COST * (1 - lost).log()


def first_holding(cuts: Tensor, needs: Tensor) -> Tensor:
    """[sides, points]: the first of each side's ``cuts`` that would keep each point."""
    return torch.searchsorted(cuts[:, :-1] * LOOSE, needs.contiguous())


def _nearer(widths: Tensor, sides: Tensor, needs: Tensor, covers: Tensor) -> Tensor:
    """No cut keeps a point. Of a frame, close a side that all need; otherwise halve the box."""
    is_needed = (needs > 0).all(dim=1)
    if not (covers.any() and is_needed.any()):
        return widths / 2
    losses = (covers[:, -1] - covers[:, 0]).where(is_needed, torch.inf)
    return widths.index_fill(0, sides[losses.argmin()], 0)


def _risks(sample: Sample) -> Tensor:
    """[points]. Few points break, and they fit any cut. Low margins show where the cause lies."""
    ranks = (sample.margins.argsort().argsort() + 0.5) / len(sample.margins)
    risks = (-torch.special.ndtri(ranks)).exp()
    return risks + sample.broken * (_BROKEN_WEIGHT * risks.sum() / sample.broken.sum())


def _kept(places: Tensor, weights: Tensor) -> Tensor:
    """[2, sides, cuts + 1]: ``weights`` summed over the points that each cut keeps, and all."""
    shape = len(weights), *places.shape
    sums = weights.new_zeros(*shape[:2], _CUTS + 1)
    return sums.scatter_add_(2, places.expand(shape), weights[:, None].expand(shape)).cumsum(dim=2)
