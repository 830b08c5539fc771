"""An example's range, from which the default sizes come."""

import torch
from torch import Tensor

from captum_mip._region.region import Region

# The default noise, as a share of the range: less leaves the gradient's own noise in the
# map, more explains another input.
_NOISE_SHARE = 0.1
# It is also held to this many standard deviations of the example's values. A few outliers
# set the range of embeddings and sparse inputs, and a tenth of it would drown the rest.
_NOISE_DEVIATIONS = 0.6
# With a unit per feature, x / scale holds offsets that are no spread: a year over its
# standard deviation is in the hundreds. The range is then cut off here.
_WIDEST_SCALED_RANGE = 10.0


def value_range(region: Region) -> Tensor:
    """[examples, 1]: the spread of each example's movable features, in units of scale."""
    low, high = _extremes(_in_units(region))
    # A constant example has only its size to go by, and an all-zero one not even that.
    spread = torch.where(high > low, high - low, high.abs())
    spread = torch.where((spread > 0) & spread.isfinite(), spread, 1.0)
    if region.scale is None:
        return spread
    finest, coarsest = _extremes(region.scale.where(region.scale > 0, torch.nan))
    return torch.where(finest < coarsest, spread.clamp_max(_WIDEST_SCALED_RANGE), spread)


def default_noise(region: Region) -> Tensor:
    """[examples, 1]: the standard deviation of the copies, in units of scale."""
    values = _in_units(region)
    centred = values - values.nanmean(dim=1, keepdim=True)
    deviation = centred.square().nanmean(dim=1, keepdim=True).sqrt()
    std = _NOISE_SHARE * value_range(region)
    # A constant example's deviation is only rounding.
    return torch.where(deviation > 1e-3 * std, std.minimum(_NOISE_DEVIATIONS * deviation), std)


def _in_units(region: Region) -> Tensor:
    """x / scale, and NaN for frozen features."""
    if region.scale is None:
        return region.x
    return (region.x / region.scale).where(region.scale > 0, torch.nan)


def _extremes(values: Tensor) -> tuple[Tensor, Tensor]:
    return (
        values.nan_to_num(torch.inf).amin(dim=1, keepdim=True),
        values.nan_to_num(-torch.inf).amax(dim=1, keepdim=True),
    )
