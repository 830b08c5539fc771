"""Gaussian blur at the grain of patches, as small matrix products along each side."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from captum_mip._region.patches import PATCHES_PER_SIDE, patch_ids


def along(values: Tensor, dims: tuple[int, ...], matrices: list[Tensor]) -> Tensor:
    """``values`` with each of its negative ``dims`` multiplied by a matrix [new, old]."""
    for dim, matrix in zip(dims, matrices, strict=True):
        rest = values.shape[dim + 1 :] if dim < -1 else ()
        values = (
            (matrix @ values.flatten(dim + 1)).unflatten(-1, rest) if rest else values @ matrix.T
        )
    return values


@lru_cache(maxsize=64)
def pooling(side: int, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[count, side]: ones that sum a side into ``count`` patches."""
    return one_hot(patch_ids([side], [count], torch.tensor(0))).T.to(device, dtype).contiguous()


@lru_cache(maxsize=64)
def gaussian(new: int, old: int, width: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[new, old]: weighted means along a side. ``width`` is in default patches."""
    to, start = ((torch.arange(count) + 0.5) * PATCHES_PER_SIDE / count for count in (new, old))
    weights = (-((to[:, None] - start) / width).square() / 2).exp()
    # Denormal weights would slow every product.
    return normalize(weights.where(weights > 1e-8, 0), p=1).to(device, dtype)


def blurred(values: Tensor, dims: tuple[int, ...], width: float) -> Tensor:
    """``values`` blurred along its negative ``dims``, by way of a coarser grid."""
    kind, sides = (values.dtype, values.device), [values.shape[dim] for dim in dims]
    counts = [min(side, 4 * PATCHES_PER_SIDE) for side in sides]
    pairs = list(zip(sides, counts, strict=True))
    means = along(values, dims, [normalize(pooling(*pair, *kind), p=1) for pair in pairs])
    return along(means, dims, [gaussian(*pair, width, *kind) for pair in pairs])
