"""Where the path's points go, and which rows their gradients give.

A course has columns, which an LP frees between 0 and 1. ``kinds`` says how many different
rows its points take turns to make.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from captum_mip._boxes.plan import Settings
from captum_mip._maps import smoothing
from captum_mip._maps.fills import N_FILLS, Fills
from captum_mip._region import Region
from captum_mip._rows.rows import coefficients

# A cost below this share of the mean size is squeezed towards zero, and keeps its order.
_KNEE = 0.05
# The noise on a photo's points, as a share of its range. It averages the finest texture away.
_NOISE = 0.05
# How far every patch moves in the first step.
_FIRST_MOVE = 0.35
# On a table or text, this much of each move sweeps from the input to the baseline, whether the
# group is free or held. A slope at either end alone misses what saturates.
_SWEEP = 0.65
# A difference spans the whole move anyway, so it can keep closer to the box.
_SWAP_SWEEP = 0.3
# How far rough rows are drawn to their mean, as they differ mostly by noise.
_SHRINK = 0.7
# The size of a rough gradient lifts the background. This power darkens it, in the same order.
_CONTRAST = 0.5


def pace(region: Region, gradients: bool) -> tuple[int, int]:
    """The points of a path by default, and those of each step.

    Small steps follow the edge closely, which pays on images and signals. Large ones make good
    use of a pass, which counts on a table, and on a sentence, whose weights outsize its values.
    """
    if not gradients:
        return 8, 4
    if region.is_table:
        return 16, 8
    is_image = any(len(shape) > 2 for shape in region.shapes)
    return (16, 2) if is_image or region.baselines is None else (8, 4)


class Course(ABC):
    """Tensors are [points, examples, ...] unless said otherwise."""

    kinds = 1
    # How much of its difference from the mean of the rows a row keeps.
    distinct: Tensor | float = 1.0
    is_rough = False

    def __init__(self, region: Region, settings: Settings, gradients: bool) -> None:
        self.region, self._settings, self._gradients = region, settings, gradients
        self._rng = np.random.default_rng(settings.seed)

    @abstractmethod
    def points(self, numbers: range, free: Tensor | None) -> tuple[Tensor, Tensor]:
        """The points, and each feature's whole move. ``free`` is the box: [examples, columns]."""

    @abstractmethod
    def others(self, points: Tensor, moves: Tensor, numbers: range) -> Tensor:
        """Where a difference takes each group from its point."""

    @abstractmethod
    def rows(self, gradients: Tensor, moves: Tensor, numbers: range) -> tuple[Tensor, Tensor]:
        """What freeing each column costs the margin, and the signed score of each group."""

    def costs(self, rows: Tensor) -> Tensor:
        """Rows as the LP takes them: non-negative."""
        return rows

    @abstractmethod
    def scores(self, prices: Tensor, signed: bool) -> Tensor:
        """[examples, features] from the columns' prices, or from the groups' signed scores."""

    def _spaced(self, numbers: range) -> Tensor:
        """[points, 1, 1]: numbers spread evenly over [0, 1], for each half of the rivals."""
        if not self._settings.n_samples:
            return self.region.x.new_zeros(1, 1, 1)
        pairs = -(-len(numbers) // 2)
        offsets = 0.25 + 0.5 * (np.arange(len(numbers)) % 2) + self._rng.uniform(-0.05, 0.05)
        return self.region.x.new_tensor((np.arange(len(numbers)) // 2 + offsets) / pairs)[
            :, None, None
        ]


class Around(Course):
    """Through the region around the input. The columns are the widths (u, v), over δ."""

    def points(self, numbers: range, free: Tensor | None) -> tuple[Tensor, Tensor]:
        region, spaced = self.region, self._spaced(numbers)
        # Each point heads for a random corner, and each half of the rivals sees its opposite too.
        draws = [np.random.default_rng([self._settings.seed, n // 4, n % 2]) for n in numbers]
        signs = [
            (r.random(region.x.shape[1]) < 0.5) ^ (n % 4 > 1)
            for r, n in zip(draws, numbers, strict=True)
        ]
        rises = torch.from_numpy(np.stack(signs))[:, None].to(region.x.device)
        if not self._gradients:  # A difference shows a slope only for a group that moves as one.
            rises = (
                region.groups.spread(
                    region.groups.sum(rises.long().expand(-1, len(region.x), -1)) % 2
                )
                > 0
            )
        moves = torch.where(rises, region.reach[1], -region.reach[0]) * region.delta
        # Sizes from a tenth of δ up: the edge of the box may lie at any of them.
        share = 10 ** (spaced - 1) if self._settings.n_samples else spaced
        if free is not None:
            down, up = (region.groups.spread(side) for side in free.chunk(2, dim=-1))
            share = torch.where(rises, up, down).lerp(share, 0.3)
        return region.clamp(torch.addcmul(region.x, share, moves)), moves

    def others(self, points: Tensor, moves: Tensor, numbers: range) -> Tensor:
        others = self.region.clamp(points - moves)
        # At a bound, a move may have no length; the step then goes the other way.
        away = self.region.reach[1] - self.region.reach[0]
        return others.where(others != points, self.region.clamp(points + away * self.region.delta))

    def rows(self, gradients: Tensor, moves: Tensor, numbers: range) -> tuple[Tensor, Tensor]:
        rows = coefficients(gradients, self.region)
        down, up = rows.chunk(2, dim=-1)
        return rows, down - up

    def scores(self, prices: Tensor, signed: bool) -> Tensor:
        delta = self._settings.delta
        scores = largest_one(prices)
        if not signed:
            scores = scores.unflatten(1, (2, -1)).sum(dim=1)
        return self.region.spread_scores(largest_one(scores) if delta is None else delta * scores)


class Towards(Course):
    """Towards baselines or fills. A column is the share of the way that a group goes."""

    def __init__(self, region: Region, settings: Settings, gradients: bool) -> None:
        super().__init__(region, settings, gradients)
        has_fills = region.baselines is None
        self.is_rough = gradients and (has_fills or any(len(shape) > 2 for shape in region.shapes))
        self.kinds = N_FILLS if has_fills else 1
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
        if free is not None:
            sweep = 0 if self.is_rough else _SWEEP if self._gradients else _SWAP_SWEEP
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
        return support + self._rough * size, support

    def _bias(self, numbers: range) -> Tensor | float:
        """What the few references that the points head for miss of the mean of them all."""
        baselines = self.region.baselines
        if baselines is None or baselines.shape[1] == 1 or not self._gradients:
            return 0.0
        every = self._allowed(baselines.transpose(0, 1))
        halves = [range(n % 2, max(self._settings.n_samples or 0, 1), 2) for n in numbers[:2]]
        used = [every[[n % len(every) for n in half]].mean(dim=0) for half in halves]
        return every.mean(dim=0) - torch.stack([used[n % 2] for n in range(len(numbers))])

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
    return scaled.asinh().exp() * (size * _KNEE / 2)


def largest_one(values: Tensor) -> Tensor:
    """[examples, any], scaled so that each example's largest size is one."""
    return normalize(values, p=torch.inf, eps=torch.finfo(values.dtype).tiny)
