"""A block of examples: what may move, in which groups, and how far."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from captum_mip._region.groups import Groups


@dataclass(frozen=True)
class Region:
    """Where boxes may lie. A tensor that all examples share has a first dimension of 1.

    Attributes:
        examples: [examples], their places in the batch, on the CPU.
        x: [examples, features], the input.
        shapes: Of one example in each input.
        scale: [examples, features], each feature's unit; zero freezes it.
        low: [examples, features], with ``high`` the valid range.
        baselines: [examples, references, features], what the map heads for.
        whole: [1, features], those that move in whole steps.
        choices: [1, features], equal ids for the categories of which a point sets one to 1 and
            the others to 0; −1 for any other feature. A box allows a category with a width of δ.
        delta: [examples, 1], the widest side δ, in units of ``scale``.
    """

    examples: Tensor
    x: Tensor
    groups: Groups
    shapes: tuple[torch.Size, ...]
    scale: Tensor | None = None
    low: Tensor | None = None
    high: Tensor | None = None
    baselines: Tensor | None = None
    whole: Tensor | None = None
    choices: Tensor | None = None
    delta: Tensor = torch.ones(1, 1)

    def take(self, index: slice | Tensor) -> Region:
        """The region of some examples."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        own: dict[str, Any] = {
            k: v[index] for k, v in values.items() if isinstance(v, Tensor) and len(v) > 1
        }
        return replace(self, groups=self.groups.take(index), **own)

    def to(self, dtype: torch.dtype) -> Region:
        """The region for boxes, in another type and on the CPU. The baselines stay as they are."""
        names = [
            name
            for name in ("x", "scale", "low", "high", "delta")
            if getattr(self, name) is not None
        ]
        ids = None if self.groups.ids is None else self.groups.ids.cpu()
        moved = {name: getattr(self, name).cpu().to(dtype) for name in names}
        moved["whole"] = None if self.whole is None else self.whole.cpu()
        return replace(self, groups=replace(self.groups, ids=ids), **moved)

    @property
    def is_table(self) -> bool:
        return all(len(shape) < 2 for shape in self.shapes)

    def parts(self, values: Tensor) -> list[Tensor]:
        """[..., features] to one tensor [..., *shape] for each input."""
        pieces = zip(values.split([s.numel() for s in self.shapes], -1), self.shapes, strict=True)
        return [piece.reshape(*values.shape[:-1], *shape) for piece, shape in pieces]

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """The inverse of :meth:`parts`. A part may broadcast to its shape."""
        lead = parts[0].shape[: parts[0].dim() - len(self.shapes[0])]
        pieces = zip(parts, self.shapes, strict=True)
        flat = [part.expand(*lead, *shape).reshape(*lead, -1) for part, shape in pieces]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=-1)

    def scaled(self, values: Tensor) -> Tensor:
        """``values``, of shape [..., examples, features], times each feature's unit."""
        return values if self.scale is None else values * self.scale

    @property
    def unit(self) -> Tensor:
        """[examples, features]: ``scale``, or ones where none was given."""
        return self.scaled(torch.ones_like(self.x))

    def clamp(self, points: Tensor) -> Tensor:
        """The nearest points within the valid range: [..., examples, features]."""
        return points if self.low is None else points.clamp(self.low, self.high)

    @cached_property
    def movable(self) -> Tensor:
        """[examples, groups]: whether the group has a member that is not frozen."""
        return self.groups.sum(self.unit) > 0

    @cached_property
    def reach(self) -> tuple[Tensor, Tensor]:
        """[examples, features]: the move down and up per unit of the group's width.

        A feature near a bound moves less far. Capping its width instead would make it
        look important.
        """
        unit = self.unit
        if self.low is None or self.high is None:
            return unit, unit
        down, up = self.x - self.low, self.high - self.x
        down = down if self.choices is None else down * (self.choices < 0)
        return unit.minimum(down / self.delta), unit.minimum(up / self.delta)

    @cached_property
    def caps(self) -> Tensor:
        """[examples, 2 groups]: δ for each width that moves a feature, and zero for the others."""
        return torch.cat([self.groups.sum(side) > 0 for side in self.reach], dim=1) * self.delta

    def moves(self, widths: Tensor) -> tuple[Tensor, Tensor]:
        """Each feature's move down and up for ``widths`` (u, v): [..., examples, 2 groups]."""
        down, up = (self.groups.spread(side) for side in widths.chunk(2, dim=-1))
        return down * self.reach[0], up * self.reach[1]

    def corners(self, widths: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and the upper corner, [examples, features]."""
        down, up = self.moves(widths)
        if self.whole is not None:
            down, up = ((m + 1e-6).floor().where(self.whole, m) for m in (down, up))
        if self.low is None or self.high is None:
            return self.x - down, self.x + up
        # A side that reaches its bound ends on it, whatever the rounding.
        full = 1 - 4 * torch.finfo(self.x.dtype).eps
        lower = (self.x - down).where(down < full * (self.x - self.low), self.low)
        return lower, (self.x + up).where(up < full * (self.high - self.x), self.high)

    @cached_property
    def steps(self) -> Tensor:
        """[examples, 2 groups]: the width of a whole step, or zero where any width will do."""
        if self.whole is None or self.groups.ids is not None:
            return torch.zeros_like(self.caps)
        return torch.cat([(self.whole / side).nan_to_num(0, 0) for side in self.reach], dim=1)

    def whole_steps(self, widths: Tensor) -> Tensor:
        """``widths``, [..., examples, 2 groups], rounded down to whole steps."""
        if self.whole is None:
            return widths
        return ((widths / self.steps + 1e-6).floor() * self.steps).where(self.steps > 0, widths)

    @cached_property
    def chosen(self) -> Tensor:
        """[examples, features]: for a category, the one that the input has set in its place."""
        assert self.choices is not None
        places = torch.arange(self.x.shape[1]).expand_as(self.x)
        return self.largest(places * (self.x > 0)).where(self.choices >= 0, places)

    def largest(self, values: Tensor) -> Tensor:
        """[..., features]: each category gets the largest non-negative value of its kind."""
        assert self.choices is not None
        ids = (self.choices + 1).expand_as(values)
        found = values.new_zeros(*values.shape[:-1], values.shape[-1] + 1)
        return found.scatter_reduce(-1, ids, values, "amax").gather(-1, ids).where(ids > 0, values)

    def spread_scores(self, scores: Tensor) -> Tensor:
        """[examples, groups] to [examples, features], with zero for frozen features."""
        spread = self.groups.spread(scores)
        return spread if self.scale is None else spread * (self.scale > 0)
