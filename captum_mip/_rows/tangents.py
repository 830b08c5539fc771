"""Linearised margins, feature by feature."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._rows.copies import Copies
from captum_mip._rows.probe import Probe
from captum_mip._rows.slopes import Slopes, weighted

POOLED = -1

# Rivals whose running means are held at once: more repeat fewer forward passes.
_RIVALS_AT_ONCE = 32
# Keeps a rival that ties with the class from taking all of the weight.
_WEIGHT_FLOOR = 0.05


@dataclass(frozen=True)
class Tangent:
    """The constraint ``gradient · (z − x) <= limit``.

    Attributes:
        gradient: [examples, features].
        limit: [examples].
        rival: [examples]; ``POOLED`` for a weighted mean of all rivals.
        point: The copy that it was taken at; 0 for the input and for a mean over the copies.
    """

    gradient: Tensor
    limit: Tensor
    rival: Tensor
    point: int = 0


def closeness(limits: Tensor) -> Tensor:
    """Weights over the last dimension that sum to one and fall as 1 / limit.

    They do not depend on the logits' scale. An infinite limit gets no weight.
    """
    least = limits.amin(dim=-1, keepdim=True)
    # The median of the finite limits, by sorting: CUDA's own median is not deterministic.
    middle = (limits < torch.inf).sum(dim=-1, keepdim=True).clamp_max(limits.shape[-1] - 1) // 2
    typical = limits.abs().sort().values.gather(-1, middle).nan_to_num(posinf=0)
    offset = least.abs() + _WEIGHT_FLOOR * typical
    offset = torch.where(offset > 0, offset, 1.0)
    weights = offset / (limits - least + offset)
    return weights / weights.sum(dim=-1, keepdim=True)


def pointwise_tangents(
    probe: Probe, copies: Copies, points: Sequence[int], rivals: Tensor
) -> Iterator[Tangent]:
    """One tangent per point and entry of ``rivals``, which has shape [count, examples]."""
    for run in probe.passes(points):
        yield from tangents_at(probe, probe.slopes(copies.at(run)), run, rivals)


def tangents_at(
    probe: Probe, graph: Slopes, points: Sequence[int], rivals: Tensor
) -> Iterator[Tangent]:
    """As :func:`pointwise_tangents`, on a pass that has been made."""
    for rival in rivals:
        gradients, limits = graph.tangent(_weights(probe, rival))
        for point, gradient, limit in zip(points, gradients, limits, strict=True):
            yield Tangent(gradient, limit, rival, point)


def averaged_tangents(
    probe: Probe, copies: Copies, points: Sequence[int], rivals: Tensor
) -> Iterator[Tangent]:
    """Per entry of ``rivals``, the mean gradient over the points, with the margin at x."""
    for some in rivals.split(_RIVALS_AT_ONCE):
        weights = [_weights(probe, rival) for rival in some]
        totals = [torch.zeros_like(probe.region.x) for _ in some]
        for run in probe.passes(points):
            graph = probe.slopes(copies.at(run))
            for total, weight in zip(totals, weights, strict=True):
                total.add_(graph.gradient(weight).sum(dim=0), alpha=1 / len(points))
            del graph  # Free its activations before the next pass.
        for rival, total, weight in zip(some, totals, weights, strict=True):
            yield Tangent(total, weighted(probe.margins, weight), rival)


def _weights(probe: Probe, rival: Tensor) -> Tensor:
    return closeness(probe.margins) if rival[0] == POOLED else probe.single(rival)
