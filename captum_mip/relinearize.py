"""A second round of copies for the graded map, drawn where the path has left room.

Along the path of penalties the cheapest groups come free first. The margin is linearised
again at copies in which those groups move far and the others little. Gradients that
depended on the freed groups' exact values then cancel, and the rest stay.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from captum_mip.linearize import Subject
from captum_mip.noise import Copies
from captum_mip.plan import Plan
from captum_mip.rows import make_row
from captum_mip.tangents import POOLED, averaged_tangents

# The share of the groups that is free at each stop on the path.
_FREED = (0.5, 0.7, 0.85)
# How sharply groups turn from free to held. A step would make the map jump with the input.
_SHARPNESS = 8
# The noise of free and of held groups, in units of the first round's.
_FREE_NOISE = 4.0
_HELD_NOISE = 0.7


def relinearized(
    subject: Subject, copies: Copies, plan: Plan, delta: Tensor, row: Tensor
) -> Tensor:
    """The coefficients of ``row`` plus those of one row per stop, all weighted to one sum."""
    block = subject.block
    pooled = torch.full_like(subject.goal.classes, POOLED)[None]
    stops = _FREED[: plan.n_points]
    runs = torch.arange(plan.n_points, 2 * plan.n_points).flip(0).tensor_split(len(stops))
    total = _unit(row)
    for share, points in zip(stops, reversed(runs), strict=True):
        free = block.groups.spread(_freedom(total, share))
        inside = replace(
            copies, std=copies.std * (_HELD_NOISE + (_FREE_NOISE - _HELD_NOISE) * free)
        )
        (tangent,) = averaged_tangents(subject, inside, points.tolist(), pooled, None)
        total = total + _unit(make_row(tangent, block, delta).coefficients)
    return total


def _freedom(row: Tensor, share: float) -> Tensor:
    """[examples, groups]: near 1 for the cheapest ``share`` of the groups that the row touches."""
    down, up = row.chunk(2, dim=1)
    cost = down + up
    untouched = (cost == 0).sum(dim=1, keepdim=True)
    place = untouched + (share * (cost.shape[1] - 1 - untouched)).long()
    level = _order_statistic(cost, place.clamp_max(cost.shape[1] - 1))
    return (1 / (1 + (cost / level) ** _SHARPNESS)).nan_to_num(1.0)


def _order_statistic(values: Tensor, place: Tensor) -> Tensor:
    # NumPy's vectorised sort is ten times faster than torch's on a photo's pixels.
    ordered = torch.from_numpy(np.sort(values.cpu().numpy(), axis=1))
    return ordered.gather(1, place.cpu()).to(values.device)


def _unit(row: Tensor) -> Tensor:
    mass = row.sum(dim=1, keepdim=True)
    return row / torch.where(mass > 0, mass, 1.0)
