"""Rows for models whose gradient is rough, as that of a deep network on a photo is.

A patch's signed cost is then mostly noise, and is taken together with its neighbours'.
The size of the gradient, which is steady, is added as a second part.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from captum_mip._maps.blur import along, gaussian, pooling
from captum_mip._region import Groups, Region
from captum_mip._region.patches import COLOURS, PATCHES_PER_SIDE, patch_ids, side_dims

# The blur of the signed and of the unsigned part, in patches.
_SIGNED_BLUR = 0.95
_UNSIGNED_BLUR = 0.5
# Two gradients this far apart, by their cosine, are rough; this near, they are taken as they are.
_ROUGH, _EVEN = 0.3, 0.8
# What stays of the unsmoothed row orders the groups within a patch.
_MOST_SMOOTHING = 0.97


def roughness(one: Tensor, other: Tensor) -> Tensor:
    """[examples, 1] from two gradients [examples, features]: 0 for a linear model, up to 1."""
    alike = cosine_similarity(unit(one), unit(other)).abs()[:, None]
    return ((_EVEN - alike) / (_EVEN - _ROUGH)).clamp(0, _MOST_SMOOTHING)


def unit(values: Tensor) -> Tensor:
    """``values`` scaled to a mean size of one along the last dimension."""
    size = values.abs().mean(dim=-1, keepdim=True)
    return values / size.where(size > 0, 1)


def smoothed(region: Region, signed: Tensor, unsigned: Tensor) -> Iterator[Tensor]:
    """Both parts, of shape [points, examples, features], smoothed within each image."""
    for values, width in ((signed, _SIGNED_BLUR), (unsigned, _UNSIGNED_BLUR)):
        parts = zip(region.parts(values), region.shapes, strict=True)
        yield region.joined([_smoothed(part, width, len(shape)) for part, shape in parts])


def _smoothed(values: Tensor, width: float, n_dims: int) -> Tensor:
    if n_dims < 3:
        return values
    dims, kind = side_dims(values.shape[-n_dims:]), (values.dtype, values.device)
    sums = [pooling(values.shape[d], min(values.shape[d], PATCHES_PER_SIDE), *kind) for d in dims]
    blurs = [gaussian(len(each), len(each), width, *kind) for each in sums]
    means = [each / each.sum(dim=1, keepdim=True) for each in sums]
    coarse = along(values, dims, [blur @ mean for blur, mean in zip(blurs, means, strict=True)])
    return along(coarse, dims, [each.T for each in sums])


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
            dims = side_dims(shape)
            sides = [shape[dim] for dim in dims]
            own = patch_ids(sides, [min(s, PATCHES_PER_SIDE) for s in sides], torch.tensor(0))
            own = own.unsqueeze(0 if -1 in dims else -1).expand(shape)
        ids.append(count + own.flatten())
        count += int(own.max()) + 1
    return Groups(torch.cat(ids)[None].to(region.x.device), count)


def _is_image(shape: torch.Size) -> bool:
    return len(shape) > 2 and shape[0 if -1 in side_dims(shape) else -1] <= COLOURS
