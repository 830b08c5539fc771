"""Widths to scores, and the graded widths of the default map."""

from collections.abc import Sequence

import torch
from torch import Tensor

from captum_mip.block import Block
from captum_mip.plan import Plan
from captum_mip.rows import Row
from captum_mip.tangents import closeness

# The weight of the rivals' unsmoothed rows beside the smoothed pooled one. They add noise,
# but catch a feature on which two rivals pull in opposite directions.
_COVER_WEIGHT = 0.25


def mean_row(rows: Sequence[Row], plan: Plan) -> Tensor:
    """The coefficients of one weighted mean of the rows, in which near rivals count most."""
    if not plan.cover:
        return _weighted(rows)
    pooled, single = rows[: -plan.n_rivals], rows[-plan.n_rivals :]
    return _weighted(pooled).lerp(_weighted(single), _COVER_WEIGHT)


def _weighted(rows: Sequence[Row]) -> Tensor:
    weights = closeness(torch.stack([row.limit for row in rows], dim=1))
    total = torch.zeros_like(rows[0].coefficients)
    for row, weight in zip(rows, weights.T, strict=True):
        total.addcmul_(row.coefficients, weight[:, None])
    return total


def graded_losses(coefficients: Tensor, delta: Tensor) -> Tensor:
    """δ − u and δ − v, averaged over the path of penalties of a one-row LP.

    With the limit shrunk to zero, a width with coefficient a is δ while λa < 1, and zero
    after. Averaging evenly over 1/λ, up to the largest coefficient, leaves δ a / max(a).
    """
    largest = coefficients.amax(dim=1, keepdim=True)
    return delta * (coefficients / torch.where(largest > 0, largest, 1.0))


def score(block: Block, losses: Tensor) -> Tensor:
    """The paper's score, 2δ − (u + v), for every feature."""
    down, up = losses.chunk(2, dim=1)
    return block.spread_scores(down + up)


def signed_score(block: Block, losses: Tensor) -> Tensor:
    """v − u for every feature."""
    down, up = losses.chunk(2, dim=1)
    return block.spread_scores(down - up)


def oriented(losses: Tensor, falling: Tensor) -> Tensor:
    """Share each group's loss between u and v as the row ``falling`` does.

    A tolerance holds a feature on both sides alike, so that v − u would say nothing.
    """
    total, weight = (sum(part.chunk(2, dim=1)) for part in (losses, falling))
    assert isinstance(total, Tensor) and isinstance(weight, Tensor)
    return (falling / torch.where(weight > 0, weight, 1.0).repeat(1, 2)) * total.repeat(1, 2)
