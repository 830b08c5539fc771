"""Points within a box that a model can take: whole where they must be, and of one category."""

import torch
from torch import Tensor

from captum_mip._region.region import Region


def moved(region: Region, widths: Tensor) -> Tensor:
    """[copies, examples, features] for ``widths`` that move each group at most one way."""
    lower, upper = region.corners(widths)
    points = lower.where(lower < region.x, upper)
    if region.choices is None:
        return points
    # A category that is set takes the place of the input's own.
    is_left = (region.largest((points - region.x).relu()) > 0) & (region.choices >= 0)
    return (points - region.x).where(is_left, points)


def drawn(region: Region, widths: Tensor, shares: Tensor) -> Tensor:
    """Points evenly within a box, for ``shares`` [copies, 1, features] drawn from [0, 1)."""
    lower, upper = region.corners(widths)
    points = lower.lerp(upper, shares)
    if region.whole is not None:
        points = (lower + shares * (upper - lower + 1)).floor().where(region.whole, points)
    points = points.clamp(lower, upper)
    if region.choices is None:
        return points
    # The places part equal draws.
    lots = (1 + shares + 1e-12 * torch.arange(shares.shape[-1])) * upper.clamp(0, 1)
    is_set = (lots == region.largest(lots)) & (lots > 0)
    return is_set.to(points.dtype).where(region.choices >= 0, points)


def needed(region: Region, points: Tensor) -> Tensor:
    """[copies, examples, 2 groups]: the least widths that hold each point."""
    moves, groups = points - region.x, region.groups
    sides = [
        (m.relu() / reach).nan_to_num(0, 0)
        for m, reach in zip((-moves, moves), region.reach, strict=True)
    ]
    if groups.ids is not None:
        blank, ids = (
            points.new_zeros(*points.shape[:-1], groups.count),
            groups.ids.expand_as(points),
        )
        sides = [blank.scatter_reduce(-1, ids, side, "amax") for side in sides]
    return torch.cat(sides, dim=-1)
