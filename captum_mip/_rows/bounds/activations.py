"""Lines that enclose an activation over an interval. Tensors are [examples, units]."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# A curve is tabulated over this reach each way, beyond which it is straight.
_REACH = 40.0
_KNOTS = 2**16 + 1
# More than the table can miss between two knots: (2 reach / knots)² / 8 times the curvature.
_TABLE_ERROR = 5e-7


class Lines(NamedTuple):
    """``low_slope · z + low_offset <= f(z) <= high_slope · z + high_offset``.

    Where ``is_open``, any lower slope between 0 and 1 will do.
    """

    low_slope: Tensor
    low_offset: Tensor
    high_slope: Tensor
    high_offset: Tensor
    is_open: Tensor | None


class Activation(ABC):
    @abstractmethod
    def lines(self, low: Tensor, high: Tensor) -> Lines: ...

    @abstractmethod
    def range(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest value."""

    @abstractmethod
    def bends(self, low: Tensor, high: Tensor) -> Tensor:
        """Whether a narrower interval would give closer lines."""


class _Relu(Activation):
    def lines(self, low: Tensor, high: Tensor) -> Lines:
        is_open, is_on = self.bends(low, high), (low >= 0).to(low.dtype)
        slope = torch.where(is_open, high / (high - low).where(is_open, 1), is_on)
        lower = (high > -low).to(low.dtype).where(is_open, is_on)
        return Lines(lower, torch.zeros_like(low), slope, -slope * low * is_open, is_open)

    def range(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        return low.relu(), high.relu()

    def bends(self, low: Tensor, high: Tensor) -> Tensor:
        return (low < 0) & (high > 0)


class _Curve(Activation):
    """A smooth function whose slope has at most one peak and one trough."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function = function

    @cached_property
    def _pieces(self) -> list[tuple[int, Tensor, Tensor]]:
        """Where the slope only rises or falls: which, the knots, and the rising slopes."""
        knots = torch.linspace(-_REACH, _REACH, _KNOTS, dtype=torch.float64)
        slopes = self._function(knots).diff() / knots.diff()
        cuts = sorted({0, int(slopes.argmin()), int(slopes.argmax()), len(slopes) - 1})
        pieces = []
        for start, end in pairwise(cuts):
            sign = 1 if slopes[end] > slopes[start] else -1
            rising = (sign * slopes[start : end + 1]).cummax(dim=0).values
            pieces.append((sign, knots[start : end + 2], rising))
        return pieces

    def _offsets(self, slope: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The extremes of f(z) − slope · z, which lie at an end or where f has that slope."""
        wanted = slope.detach().double().contiguous()
        turns = [
            knots[torch.searchsorted(rising, sign * wanted)].to(low.dtype).clamp(low, high)
            for sign, knots, rising in self._pieces
        ]
        places = torch.stack([low, high, *turns])
        values = self._function(places) - slope * places
        return values.amin(dim=0) - _TABLE_ERROR, values.amax(dim=0) + _TABLE_ERROR

    def lines(self, low: Tensor, high: Tensor) -> Lines:
        # Any slope is sound. The chord's is closest, but is lost to rounding on a short interval.
        middle, half = (low + high) / 2, ((high - low) / 2).clamp_min(0.01)
        slope = (self._function(middle + half) - self._function(middle - half)) / (2 * half)
        below, above = self._offsets(slope, low, high)
        return Lines(slope, below, slope, above, None)

    def range(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        return self._offsets(torch.zeros_like(low), low, high)

    def bends(self, low: Tensor, high: Tensor) -> Tensor:
        return (low < _REACH) & (high > -_REACH)


RELU = _Relu()
CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "softplus": partial(functional.softplus, threshold=_REACH),
}


@cache
def curve(name: str) -> Activation:
    return _Curve(CURVES[name])
