"""The course through the region around the input."""

import numpy as np
import torch
from torch import Tensor

from captum_mip._maps.courses import Course, largest_one
from captum_mip._rows.rows import coefficients


class Around(Course):
    """Through the region around the input. The columns are the widths (u, v), over δ."""

    gives_slopes = True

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
