"""Rows for models whose gradient is rough, as that of a deep network on a photo is.

A patch's signed cost is then mostly noise, and is taken together with its neighbours'.
The size of the gradient, which is steady, is added as a second part. It is large on any object,
so it counts as far as its neighbourhood supports the class.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from captum_mip._maps.blur import along, gaussian, pooling
from captum_mip._region import Groups, Region
from captum_mip._region.patches import COLOURS, PATCHES_PER_SIDE, channel_dim, patch_ids, side_dims

# The blur of the signed and of the unsigned part, in patches.
_SIGNED_BLUR = 0.95
_UNSIGNED_BLUR = 0.55
# The reach, in patches, of the neighbourhood whose support lets a size count.
_NEIGHBOURHOOD = 3.0
# Two gradients this far apart, by their cosine, are rough; this near, they are taken as they are.
_ROUGH, _EVEN = 0.3, 0.8
# What stays of the unsmoothed row orders the groups within a patch.
_MOST_SMOOTHING = 0.95


def roughness(one: Tensor, other: Tensor) -> Tensor:
    """[examples, 1] from two gradients [examples, features]: 0 for a linear model, up to 1."""
    alike = cosine_similarity(unit(one), unit(other)).abs()[:, None]
    return ((_EVEN - alike) / (_EVEN - _ROUGH)).clamp(0, _MOST_SMOOTHING)


def unit(values: Tensor) -> Tensor:
    """``values`` scaled to a mean size of one along the last dimension."""
    size = values.abs().mean(dim=-1, keepdim=True)
    return values / size.where(size > 0, 1)


def smoothed(region: Region, signed: Tensor, unsigned: Tensor) -> list[Tensor]:
    """Both parts, of shape [points, examples, features], smoothed within each image."""
    pairs = map(_smoothed, region.parts(signed), region.parts(unsigned), strict=True)
    return [region.joined(parts) for parts in zip(*pairs, strict=True)]


def _smoothed(signed: Tensor, unsigned: Tensor) -> tuple[Tensor, Tensor]:
    shape, kind = signed.shape[2:], (signed.dtype, signed.device)
    if len(shape) < 3:
        return signed, unsigned
    dims = side_dims(shape)
    sums = [pooling(shape[dim], min(shape[dim], PATCHES_PER_SIDE), *kind) for dim in dims]

    def blur(values: Tensor, width: float) -> Tensor:
        return along(values, dims, [gaussian(len(each), len(each), width, *kind) for each in sums])

    means = [each / each.sum(dim=1, keepdim=True) for each in sums]
    signed, unsigned = (along(part, dims, means) for part in (signed, unsigned))
    around = blur(signed.sum(dim=channel_dim(shape), keepdim=True), _NEIGHBOURHOOD)
    gate = 2 * unit(around.flatten(2)).sigmoid().view(around.shape)
    back = [each.T for each in sums]
    return (
        along(blur(signed, _SIGNED_BLUR), dims, back),
        along(blur(unsigned, _UNSIGNED_BLUR) * gate, dims, back),
    )


def cells(region: Region) -> Groups:
    """The groups that move together where no mask was given: for an image, its patches.

    Scattered pixels would upset a model whichever they are.
    """
    if not any(map(_is_image, region.shapes)):
        return region.groups
    ids, count = [], 0
    for shape in region.shapes:
        own = torch.arange(math.prod(shape)).view(shape)
        if _is_image(shape):
            sides = [shape[dim] for dim in side_dims(shape)]
            own = patch_ids(sides, [min(s, PATCHES_PER_SIDE) for s in sides], torch.tensor(0))
            own = own.unsqueeze(channel_dim(shape)).expand(shape)
        ids.append(count + own.flatten())
        count += int(own.max()) + 1
    return Groups(torch.cat(ids)[None].to(region.x.device), count)


def _is_image(shape: torch.Size) -> bool:
    return len(shape) > 2 and shape[channel_dim(shape)] <= COLOURS
