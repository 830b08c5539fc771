"""The course towards baselines or fills."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from captum_mip._boxes.plan import Settings
from captum_mip._maps import smoothing
from captum_mip._maps.courses import Course, largest_one
from captum_mip._maps.fills import N_FILLS, Fills
from captum_mip._region import Region

# A cost below this share of the mean size is squeezed towards zero, and keeps its order.
_KNEE = 0.05
# The noise on a photo's points, as a share of its range. It averages the finest texture away.
# More tells two objects apart better, and ranks the patches of one worse.
_NOISE = 0.03
# How far a free patch goes. At the fill itself it is flat, and its gradient says nothing of
# what it held.
_FREE_MOVE = 0.9
# A gradient also prices the moves to the fills that its point did not head for: the mean, and
# the blur.
_OTHER_FILLS = 0.25, 0.55
# What the size of a rough gradient counts beside the signed part. More keeps the map on the
# object, and lets a transformer's spikes through.
_SIZE_WEIGHT = 1.1
# How far every patch moves in the first step.
_FIRST_MOVE = 0.35
# On a table or text, this much of each move sweeps from the input to the baseline, whether the
# group is free or held. A slope at either end alone misses what saturates.
_SWEEP = 0.65
# A difference spans the whole move anyway, so it can keep closer to the box.
_SWAP_SWEEP = 0.3
# The softness of the edge, where the order of the prices is uncertain.
_ROUGH_SOFTNESS = 0.135
# How far rough rows are drawn to their mean, as they differ mostly by noise.
_SHRINK = 0.7
# The size of a rough gradient lifts the background. This power darkens it, in the same order.
_CONTRAST = 0.5


class Towards(Course):
    """Towards baselines or fills. A column is the share of the way that a group goes."""

    def __init__(self, region: Region, settings: Settings, gradients: bool) -> None:
        super().__init__(region, settings, gradients)
        has_fills = region.baselines is None
        self.is_rough = gradients and (has_fills or any(len(shape) > 2 for shape in region.shapes))
        self.kinds = N_FILLS if has_fills else 1
        if self.is_rough:
            self.softness = _ROUGH_SOFTNESS
        self._fills = Fills(region) if self.is_rough or has_fills else None
        self._touched = torch.zeros_like(region.x)
        self._detail: Tensor | None = None
        if region.groups.ids is None and (cells := smoothing.cells(region)).ids is not None:
            self.region, self._detail = replace(region, groups=cells), torch.zeros_like(region.x)
        self._rough: Tensor | None = None
        self._noise: Tensor | None = None

    def _ends(self, numbers: range) -> Tensor:
        baselines = self.region.baselines
        if baselines is not None:
            return baselines[:, [n % baselines.shape[1] for n in numbers]].transpose(0, 1)
        assert self._fills is not None
        return torch.stack([self._fills[n] for n in numbers])

    def _allowed(self, ends: Tensor) -> Tensor:
        region = self.region
        return region.clamp(
            ends if region.scale is None else ends.where(region.scale > 0, region.x)
        )

    def points(self, numbers: range, free: Tensor | None) -> tuple[Tensor, Tensor]:
        region, ends = self.region, self._allowed(self._ends(numbers))
        share, moves = self._spaced(numbers), ends - region.x
        if self.is_rough and self._settings.n_samples:
            share = torch.full_like(share, _FIRST_MOVE)
        if free is not None and self.is_rough:
            share = region.groups.spread(free * _FREE_MOVE)
        elif free is not None:
            sweep = _SWEEP if self._gradients else _SWAP_SWEEP
            share = region.groups.spread(free.lerp(share, sweep))
        if not self._gradients:
            return ends.where(self._lots(numbers) < share, region.x), moves
        points = torch.addcmul(region.x, share, moves)
        if self._fills is not None and self._settings.n_samples:
            self._add_noise(points, self._fills.spans)
        return region.clamp(points), moves

    def _lots(self, numbers: range) -> Tensor:
        """A draw from [0, 1) for each group, on its features. A larger share swaps it."""
        groups, x = self.region.groups, self.region.x
        draws = x.new_tensor(self._rng.random((len(numbers), 1, x.shape[1])))
        return groups.spread(groups.sum(draws.expand(-1, len(x), -1)).frac())

    def others(self, points: Tensor, moves: Tensor, numbers: range) -> Tensor:
        x, groups = self.region.x, self.region.groups
        is_swapped = groups.spread(groups.sum((points - x).abs())) > 0
        return x.where(is_swapped, self._allowed(self._ends(numbers)))

    def _add_noise(self, points: Tensor, spans: Tensor) -> None:
        """Each point takes another window of one draw, which costs a tenth of drawing anew."""
        count, std, scale = points.shape[-1], self._settings.noise_std, self.region.scale
        if self._noise is None:
            draw = self._rng.standard_normal(2 * count, dtype=np.float32)
            self._noise = torch.from_numpy(draw).to(points)
        size = _NOISE * spans if std is None else std * (spans > 0)
        size = size if scale is None else size * (scale > 0)
        for point in points:
            start = int(self._rng.integers(count))
            point.addcmul_(self._noise[start : start + count], size)

    def rows(self, gradients: Tensor, moves: Tensor, numbers: range) -> tuple[Tensor, Tensor]:
        region = self.region
        signed = gradients * (moves + self._bias(numbers))
        if self._fills is None or not self.is_rough:
            self._touched += signed.abs().sum(dim=0)
            rows = region.groups.sum(signed)
            return rows, rows
        if self._rough is None:
            self._rough = smoothing.roughness(gradients[0], gradients[-1] * (len(gradients) > 1))
            self.distinct = 1 - _SHRINK * self._rough
        # A feature that the course cannot move costs nothing.
        spans = (
            self._fills.spans
            if region.baselines is None
            else self._fills.spans * (moves != 0).any(0)
        )
        unsigned = gradients.abs() * spans.where(self._fills.spans > 0, moves.abs())
        if region.scale is not None:
            unsigned = unsigned * (region.scale > 0)
        self._touched += unsigned.sum(dim=0)
        if self._detail is not None:
            self._detail += smoothing.unit(signed).sum(dim=0)
        plain, smooth, size = (
            smoothing.unit(region.groups.sum(part))
            for part in (signed, *smoothing.smoothed(region, signed, unsigned))
        )
        support = plain.lerp(smooth, self._rough)
        return support + _SIZE_WEIGHT * self._rough * size, support

    def _bias(self, numbers: range) -> Tensor | float:
        """What a row adds to its point's move, to stand for more ends than that one."""
        baselines = self.region.baselines
        if not self._gradients or (baselines is not None and baselines.shape[1] == 1):
            return 0.0
        if baselines is None:
            return self._other_fills
        return self._missed[[number % 2 for number in numbers]]

    @cached_property
    def _other_fills(self) -> Tensor:
        """[examples, features]."""
        moves = self._allowed(self._ends(range(len(_OTHER_FILLS)))) - self.region.x
        return torch.tensordot(moves.new_tensor(_OTHER_FILLS), moves, dims=1)

    @cached_property
    def _missed(self) -> Tensor:
        """[halves, examples, features]: what the even and the odd points' references miss of the
        mean of them all.
        """
        assert self.region.baselines is not None
        every = self._allowed(self.region.baselines.transpose(0, 1))
        count = max(self._settings.n_samples or 0, 1)
        halves = [[n % len(every) for n in range(half, count, 2)] for half in range(min(count, 2))]
        return every.mean(dim=0) - torch.stack([every[half].mean(dim=0) for half in halves])

    def costs(self, rows: Tensor) -> Tensor:
        """A group whose move helps the margin costs next to nothing."""
        return _positive(rows) * (self.region.groups.sum(self._touched) > 0)

    def scores(self, prices: Tensor, signed: bool) -> Tensor:
        groups = self.region.groups
        scores = self.region.spread_scores(largest_one(prices * (groups.sum(self._touched) > 0)))
        if self._rough is None:
            return scores
        if self._detail is not None:
            # Within a patch, pixels differ as far as their gradients can be trusted.
            detail = largest_one(self._detail if signed else _positive(self._detail))
            scores = largest_one(detail.lerp(scores, self._rough) * (self._touched > 0))
        return scores if signed else scores ** (1 + _CONTRAST * self._rough)


def _positive(values: Tensor) -> Tensor:
    size = values.abs().mean(dim=-1, keepdim=True)
    scaled = values / (_KNEE * size).where(size > 0, 1)
    # This is (v + √(v² + 1)) / 2, without its cancellation below zero.
    root = scaled.square().add_(1).sqrt_().add_(scaled.abs())
    return root.where(scaled > 0, root.reciprocal()) * (size * _KNEE / 2)
