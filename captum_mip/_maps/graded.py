"""The graded map: the widths of a one-row LP, averaged over its path of penalties.

Along that path the cheapest groups come free first. The margin is linearised again at
copies in which those groups move far and the others little. Gradients that depended on
the freed groups' exact values then cancel, and the rest stay.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from captum_mip._boxes.linearised import Linearised
from captum_mip._boxes.loop import loop
from captum_mip._rows.rows import Row, make_row
from captum_mip._rows.tangents import POOLED, averaged_tangents, closeness

# The weight of the rivals' unsmoothed rows beside the smoothed pooled one. They add noise,
# but catch a feature on which two rivals pull in opposite directions.
_COVER_WEIGHT = 0.25
# The share of the groups that is free at each stop on the path.
_FREED = (0.5, 0.7, 0.85)
# How sharply groups turn from free to held. A step would make the map jump with the input.
_SHARPNESS = 8
# The noise of free and of held groups, in units of the first round's.
_FREE_NOISE = 4.0
_HELD_NOISE = 0.7


def graded_losses(state: Linearised) -> Tensor:
    """[examples, 2 groups]: δ − u and δ − v, averaged evenly over 1/λ, which is δ a / max(a)."""
    rows, n_single = state.rows, state.plan.at_input
    row = _weighted(rows[: len(rows) - n_single])
    if n_single:
        row = row.lerp(_weighted(rows[-n_single:]), _COVER_WEIGHT)
    if state.plan.second_round:
        row = _second_round(state, row)
    return state.probe.region.delta * normalize(row, p=torch.inf, eps=1e-38)


def _weighted(rows: Sequence[Row]) -> Tensor:
    weights = closeness(torch.stack([row.limit for row in rows], dim=1))
    total = torch.zeros_like(rows[0].coefficients)
    for row, weight in zip(rows, weights.T, strict=True):
        total.addcmul_(row.coefficients, weight[:, None])
    return total


def _second_round(state: Linearised, row: Tensor) -> Tensor:
    """``row`` plus one row per stop, all weighted to one sum."""
    probe, copies, count = state.probe, state.copies, state.plan.second_round
    pooled, shares = torch.full_like(probe.target, POOLED)[None], _FREED[:count]
    runs = torch.arange(count, 2 * count).flip(0).tensor_split(len(shares))
    stops = zip(shares, reversed(runs), strict=True)

    def source(total: Tensor, cost: Tensor) -> Tensor | None:
        for share, points in stops:
            free = probe.region.groups.spread(_freedom(cost, share))
            std = copies.std * (_HELD_NOISE + (_FREE_NOISE - _HELD_NOISE) * free)
            (tangent,) = averaged_tangents(probe, replace(copies, std=std), points.tolist(), pooled)
            return total + normalize(make_row(tangent, probe.region).coefficients, 1, eps=1e-38)
        return None

    return loop(normalize(row, 1, eps=1e-38), lambda r: r.unflatten(1, (2, -1)).sum(1), source)[0]


def _freedom(cost: Tensor, share: float) -> Tensor:
    """[examples, groups]: near 1 for the cheapest ``share`` of the groups that cost anything."""
    untouched = (cost == 0).sum(dim=1, keepdim=True)
    place = untouched + (share * (cost.shape[1] - 1 - untouched)).long()
    # NumPy's vectorised sort is ten times faster than torch's on a photo's pixels.
    ordered = torch.from_numpy(np.sort(cost.cpu().numpy(), axis=1))
    level = ordered.gather(1, place.clamp_max(cost.shape[1] - 1).cpu()).to(cost.device)
    return (1 / (1 + (cost / level) ** _SHARPNESS)).nan_to_num(1.0)
