"""Linearised margins, feature by feature: which ones to take, and taking them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip.linearize import Graph, Subject
from captum_mip.noise import Copies
from captum_mip.plan import Plan

POOLED = -1

# Rivals whose running means are held at once: more repeat fewer forward passes.
_RIVALS_AT_ONCE = 32
# Keeps a rival that ties with the class from taking all of the weight.
_WEIGHT_FLOOR = 0.05


@dataclass(frozen=True)
class Tangent:
    """The constraint ``gradient · (z − x) <= limit``, for each example of a block.

    ``rival`` is the class, or ``POOLED`` for a weighted mean of all rivals. ``point`` is
    the copy that it was taken at; 0 for the input and for a mean over the copies.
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
    typical = limits.abs().median(dim=-1, keepdim=True).values
    offset = least.abs() + _WEIGHT_FLOOR * typical
    offset = torch.where(offset > 0, offset, 1.0)
    weights = offset / (limits - least + offset)
    return weights / weights.sum(dim=-1, keepdim=True)


def pooling(subject: Subject) -> Tensor:
    """[examples, classes]: the weight of each rival in a pooled row."""
    return closeness(subject.margins.masked_fill(~subject.is_rival, torch.inf))


def first_tangents(subject: Subject, at_x: Graph, copies: Copies, plan: Plan) -> Iterator[Tangent]:
    """The tangents that need no LP to choose them, nearest rivals first."""
    points = range(plan.n_points)
    take = averaged_tangents if plan.averaged else pointwise_tangents
    if plan.exact:
        yield from take(subject, copies, points, subject.nearest_rivals(plan.n_rivals).T, at_x)
        return
    yield from take(
        subject, copies, points, torch.full_like(subject.goal.classes, POOLED)[None], at_x
    )
    if plan.cover:
        yield from tangents_at(subject, at_x, [0], subject.nearest_rivals(plan.n_rivals).T)


def pointwise_tangents(
    subject: Subject, copies: Copies, points: Sequence[int], rivals: Tensor, at_x: Graph
) -> Iterator[Tangent]:
    """One tangent per point and row of ``rivals``, which has shape [count, examples]."""
    for run, graph in _graphs(subject, copies, points, at_x):
        yield from tangents_at(subject, graph, run, rivals)


def tangents_at(
    subject: Subject, graph: Graph, points: Sequence[int], rivals: Tensor
) -> Iterator[Tangent]:
    """Equation (3.9): the limit at x + n is the margin there plus h · n."""
    noise = graph.points.detach() - subject.block.x
    for rival in rivals:
        weights = _weights(subject, rival)
        gradients = graph.gradient(weights)
        limits = (graph.margins * weights).sum(dim=-1) + (gradients * noise).sum(dim=-1)
        for point, gradient, limit in zip(points, gradients, limits, strict=True):
            yield Tangent(gradient, limit, rival, point)


def averaged_tangents(
    subject: Subject, copies: Copies, points: Sequence[int], rivals: Tensor, at_x: Graph | None
) -> Iterator[Tangent]:
    """Per row of ``rivals``, the mean gradient over the points, with the margin at x."""
    for some in rivals.split(_RIVALS_AT_ONCE):
        weights = [_weights(subject, rival) for rival in some]
        totals = [torch.zeros_like(subject.block.x) for _ in some]
        for _, graph in _graphs(subject, copies, points, at_x):
            for total, weight in zip(totals, weights, strict=True):
                total.add_(graph.gradient(weight).sum(dim=0), alpha=1 / len(points))
            del graph  # Free its activations before the next pass.
        for rival, total, weight in zip(some, totals, weights, strict=True):
            yield Tangent(total, (subject.margins * weight).sum(dim=-1), rival)


def _weights(subject: Subject, rival: Tensor) -> Tensor:
    return pooling(subject) if rival[0] == POOLED else subject.single(rival)


def _graphs(
    subject: Subject, copies: Copies, points: Sequence[int], at_x: Graph | None
) -> Iterator[tuple[Sequence[int], Graph]]:
    """Forward passes that cover ``points``. ``at_x`` serves the first, if given."""
    if at_x is not None:
        yield points[:1], at_x
        points = points[1:]
    for run in subject.passes(points):
        yield run, subject.graph(copies.at(run))
