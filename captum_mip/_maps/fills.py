"""Neutral fills made from the example itself: its mean, its blur and a flat level."""

import torch
from torch import Tensor

from captum_mip._maps.blur import blurred
from captum_mip._region import Region
from captum_mip._region.patches import side_dims

N_FILLS = 3
# The blur's standard deviation, in default patches: 10 pixels of 224.
_BLUR = 0.625
# Steps of this size spread any number of flat levels evenly over the range.
_GOLDEN = 0.618034


class Fills:
    """Where each point heads. An input of fewer than three dimensions heads for zero.

    Attributes:
        spans: [examples, features], the range of each feature's channel; zero in a table.
    """

    def __init__(self, region: Region) -> None:
        parts = zip(*map(_parts, region.parts(region.x)), strict=True)
        self._mean, self._blur, self._low, self.spans = map(region.joined, parts)

    def __getitem__(self, point: int) -> Tensor:
        """[examples, features]."""
        turn, kind = divmod(point, N_FILLS)
        if kind < 2:
            return self._blur if kind else self._mean
        return self._low.add(self.spans, alpha=(0.2 + turn * _GOLDEN) % 1)


def _parts(x: Tensor) -> list[Tensor]:
    """The mean, blur, least value and range of each channel of one input."""
    dims, all_dims = side_dims(x.shape[1:]), tuple(range(1, x.dim()))
    if not dims:
        return [torch.zeros_like(x)] * 4
    low, high = x.amin(dims, keepdim=True), x.amax(dims, keepdim=True)
    # A channel that is constant takes the example's range, or it would never move.
    is_flat = low == high
    low = low.where(~is_flat, x.amin(all_dims, keepdim=True))
    high = high.where(~is_flat, x.amax(all_dims, keepdim=True))
    return [x.mean(dims, keepdim=True), blurred(x, dims, _BLUR), low, high - low]
