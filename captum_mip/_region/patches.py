"""Where an image has its channels and sides, and how a side is cut into patches."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Patches along each side by default: fewer give steadier maps, more show finer parts.
PATCHES_PER_SIDE = 14
# Up to this many channels are colours, which lie first or last.
COLOURS = 4


def patch_ids(sides: Sequence[int], counts: Sequence[int], first: Tensor) -> Tensor:
    """[*first, *sides]: the number of each place's patch, with ``counts`` along the sides."""
    ids = first
    for side, count in zip(sides, counts, strict=True):
        ids = ids[..., None] * count + torch.arange(side, device=first.device) * count // side
    return ids


def side_dims(shape: Sequence[int]) -> tuple[int, ...]:
    """The dimensions of one example along which neighbours are alike, counted from its end.

    An image or a volume has all but its channels, and a signal its longest.
    """
    count = len(shape)
    if count < 3:
        return () if count < 2 else (-2,) if shape[0] > shape[1] else (-1,)
    return tuple(range(-count, -1) if shape[-1] <= COLOURS < shape[0] else range(1 - count, 0))


def channel_dim(shape: Sequence[int]) -> int:
    """The dimension of an image or a volume that is not a side, counted from its end."""
    return -len(shape) if -1 in side_dims(shape) else -1
