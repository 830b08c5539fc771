"""A few examples at a time, flat: what may move, in which groups, and how far."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from captum_mip.features import Layout, Tensors
from captum_mip.groups import Groups


@dataclass(frozen=True)
class Block:
    """Examples ``x`` of shape [examples, features]. Options have that shape or one row."""

    examples: Tensor
    x: Tensor
    groups: Groups
    scale: Tensor | None
    bounds: tuple[Tensor, Tensor] | None

    def pick(self, index: int) -> "Block":
        """The block of one example."""

        def row(values: Tensor) -> Tensor:
            return values if len(values) == 1 else values[index : index + 1]

        ids = self.groups.ids
        return Block(
            row(self.examples),
            row(self.x),
            Groups(None if ids is None else row(ids), self.groups.count),
            None if self.scale is None else row(self.scale),
            None if self.bounds is None else (row(self.bounds[0]), row(self.bounds[1])),
        )

    def scaled(self, values: Tensor) -> Tensor:
        """``values`` times each feature's unit."""
        return values if self.scale is None else values * self.scale

    def clamp(self, points: Tensor) -> Tensor:
        """The nearest points within the valid range."""
        return points if self.bounds is None else points.clamp(*self.bounds)

    @cached_property
    def movable(self) -> Tensor:
        """[examples, groups]: whether the group has a member that is not frozen."""
        members = self.scaled(torch.ones_like(self.x))
        return self.groups.sum(members) > 0

    def reach(self, delta: Tensor) -> tuple[Tensor, Tensor] | None:
        """How far each feature moves down and up per unit of its group's width; None for 1.

        A feature near a bound moves less far. Capping its width instead would make it
        look important.
        """
        if self.bounds is None:
            return None if self.scale is None else (self.scale, self.scale)
        low, high = self.bounds
        unit = self.scaled(torch.ones_like(self.x))
        return unit.minimum((self.x - low) / delta), unit.minimum((high - self.x) / delta)

    def box(self, widths: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper corner for ``widths`` (u, v), of shape [examples, 2 groups]."""
        down, up = (self.groups.spread(side) for side in widths.chunk(2, dim=1))
        if (reach := self.reach(delta)) is not None:
            down, up = down * reach[0], up * reach[1]
        return self.clamp(self.x - down), self.clamp(self.x + up)

    def spread_scores(self, scores: Tensor) -> Tensor:
        """Group scores for every feature, and zero for the frozen ones."""
        spread = self.groups.spread(scores)
        return spread if self.scale is None else spread * (self.scale > 0)


@dataclass(frozen=True)
class Features:
    """The checked per-feature options, one tensor per input."""

    masks: Tensors | None
    scales: Tensors | None
    bounds: tuple[Tensors, Tensors] | None

    def blocks(self, layout: Layout, size: int) -> Iterator[Block]:
        """The batch in blocks of at most ``size`` examples."""
        groups = Groups(None, sum(layout.sizes))
        for start in range(0, layout.n_examples, size):
            rows = slice(start, min(start + size, layout.n_examples))
            if self.masks is not None and (not start or max(map(len, self.masks)) > 1):
                groups = Groups.from_mask(layout.flatten(self.masks, rows, torch.int64))
            yield Block(
                torch.arange(rows.start, rows.stop),
                layout.flatten(layout.inputs, rows),
                groups,
                None if self.scales is None else layout.flatten(self.scales, rows),
                None
                if self.bounds is None
                else (layout.flatten(self.bounds[0], rows), layout.flatten(self.bounds[1], rows)),
            )
