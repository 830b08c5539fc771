"""Feature masks that cut signals, images and volumes into patches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from captum_mip._checks import describe, flag, whole_number
from captum_mip._region.patches import PATCHES_PER_SIDE, patch_ids


def patch_mask(
    images: Tensor, size: int | Sequence[int] | None = None, per_channel: bool = False
) -> Tensor:
    """A ``feature_mask`` that makes each patch one group.

    Where ``size`` does not divide a side, the remainder is spread over the patches,
    because a small group would score low for its size alone.

    Args:
        images: A batch of shape ``(N, C, L)``, ``(N, C, H, W)`` or ``(N, C, D, H, W)``,
            or signals without channels, ``(N, L)``. Only its shape and device are used.
        size: The side of a patch, or one side per dimension. The default cuts each side
            into 14 patches: 16×16 pixels on a 224×224 photo.
        per_channel: Give each channel its own patches, as the paper does.

    Returns:
        Group ids of the shape of ``images``, but with a first dimension of 1.

    Example:
        >>> patch_mask(torch.zeros(2, 1, 7), size=3)
        tensor([[[0, 0, 0, 0, 1, 1, 1]]])
    """
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a tensor; found {describe(images)}.")
    if not 2 <= images.dim() <= 5 or 0 in images.shape[1:]:
        raise ValueError(
            "images must have a batch dimension, channels and one to three non-empty sides; "
            f"found shape {tuple(images.shape)}."
        )
    sides = images.shape[2:] or images.shape[1:]
    channels = images.shape[1] if flag("per_channel", per_channel) and images.dim() > 2 else 1
    ids = patch_ids(sides, _counts(sides, size), torch.arange(channels, device=images.device))
    return ids.expand(1, *images.shape[1:]).contiguous()


def _counts(sides: Sequence[int], size: int | Sequence[int] | None) -> list[int]:
    """How many patches lie along each side."""
    if size is None:
        return [min(side, PATCHES_PER_SIDE) for side in sides]
    sizes = size if isinstance(size, Sequence) else [size] * len(sides)
    if len(sizes) != len(sides):
        raise ValueError(f"size must be one number or {len(sides)}, one per side; found {size!r}.")
    return [
        max(1, round(side / whole_number("size", length, least=1)))
        for side, length in zip(sides, sizes, strict=True)
    ]
