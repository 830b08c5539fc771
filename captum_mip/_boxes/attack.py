"""Projected gradient ascent for a class change inside a box, on the real model."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._rows.probe import Graph, Probe
from captum_mip._rows.tangents import Tangent

_MOST_STARTS_PER_RIVAL = 256
# Without momentum, a climb on a deep network zigzags across the ReLUs' kinks and stalls.
_MOMENTUM = 0.7


@dataclass(frozen=True)
class Effort:
    """How hard one search tries: on how many of the likeliest rivals, and how long.

    The ``starts`` are shared out evenly, at least one to each rival.
    """

    rivals: int
    starts: int
    steps: int


@dataclass(frozen=True)
class Finds:
    """For each start: the point with the lowest margin, that margin, and the rival."""

    points: Tensor
    margins: Tensor
    rivals: Tensor

    def take(self, index: Tensor) -> "Finds":
        return Finds(self.points[index], self.margins[index], self.rivals[index])


class Attacker:
    """Searches boxes around one example. Points have shape [starts, 1, features]."""

    def __init__(self, probe: Probe, seed: int) -> None:
        self._probe = probe
        self._generator = torch.Generator().manual_seed(seed)
        self._nearest = probe.margins[0]

    def search(self, lower: Tensor, upper: Tensor, effort: Effort, known: Finds | None) -> Finds:
        """Ascend from the input, from random points and corners, and from ``known`` finds."""
        n_rivals = min(effort.rivals, self._probe.n_rivals)
        each = min(math.ceil(effort.starts / n_rivals), _MOST_STARTS_PER_RIVAL)
        rivals = self._nearest.topk(n_rivals, largest=False).indices.repeat(each)
        shares = torch.rand(len(rivals), *lower.shape, generator=self._generator).to(lower)
        shares[len(shares) // 2 :].round_()
        points = lower.lerp(upper, shares)
        points[:n_rivals] = self._probe.region.x
        if known is not None:
            points = torch.cat([points, known.points.clamp(lower, upper)])
            rivals = torch.cat([rivals, known.rivals])
        best = Finds(points, torch.full_like(points[:, 0, 0], torch.inf), rivals)
        # Long first steps all end in the same few optima, so half of the starts take short ones.
        stride = torch.ones_like(points[..., :1])
        stride[(torch.arange(len(points)) // n_rivals) % 2 == 1] = 0.15
        velocity = torch.zeros_like(points)
        for step in range(effort.steps):
            passes = self._graphs(points, rivals)
            gradients, margins = _joined((g.gradient(own), g.margins[:, 0]) for g, own in passes)
            best = self._better(best, points, margins, rivals)
            # Long steps first, to cross the box; short ones last, to settle on a ridge.
            length = (upper - lower) * stride * 0.02 ** (step / effort.steps)
            velocity = _MOMENTUM * velocity + gradients
            points = (points + length * velocity.sign()).clamp(lower, upper)
        return best

    def _better(self, best: Finds, points: Tensor, margins: Tensor, rivals: Tensor) -> Finds:
        """Any class that overtakes counts, not only the rival that was aimed at."""
        self._nearest = self._nearest.minimum(margins.amin(dim=0))
        lowest, leader = margins.min(dim=1)
        rivals = torch.where(lowest > 0, rivals, leader)
        margin = margins.gather(1, rivals[:, None])[:, 0]
        improved = margin < best.margins
        return Finds(
            torch.where(improved[:, None, None], points, best.points),
            torch.where(improved, margin, best.margins),
            torch.where(improved, rivals, best.rivals),
        )

    def _graphs(self, points: Tensor, rivals: Tensor) -> Iterator[tuple[Graph, Tensor]]:
        """Passes over the points, with weights that pick each point's own rival."""
        size = self._probe.model.copies_per_pass(1)
        for some, own in zip(points.split(size), rivals.split(size), strict=True):
            yield Graph(self._probe, some), self._probe.single(own[:, None])

    def tangents(self, points: Tensor, rivals: Tensor) -> list[Tangent]:
        """The tangent at each point, for its own rival."""
        gradients, limits = _joined(g.tangent(own) for g, own in self._graphs(points, rivals))
        return [Tangent(*parts) for parts in zip(gradients, limits, rivals[:, None], strict=True)]

    def crossings(self, finds: Finds, levels: Tensor, halvings: int) -> tuple[Tensor, Tensor]:
        """Bracket the share of the way to each find at which its margin falls to its level."""
        x = self._probe.region.x
        safe, broken = torch.zeros_like(finds.margins), torch.ones_like(finds.margins)
        for _ in range(halvings):
            middle = (safe + broken) / 2
            margins = self._probe.margins_at(x.lerp(finds.points, middle[:, None, None]))
            holds = margins[:, 0].gather(1, finds.rivals[:, None])[:, 0] > levels
            safe, broken = torch.where(holds, middle, safe), torch.where(holds, broken, middle)
        return safe, broken


def _joined(parts: Iterable[tuple[Tensor, Tensor]]) -> list[Tensor]:
    return [torch.cat(each) for each in zip(*parts, strict=True)]
