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
# standard deviation is in the hundreds. A table then gets this range, and other inputs no more.
_SCALED_RANGE = 3.0


def value_range(region: Region) -> Tensor:
    """[examples, 1]: the spread of each example's movable features, in units of scale."""
    if region.scale is not None and region.is_table:
        return torch.full_like(region.x[:, :1], _SCALED_RANGE)
    low, high = _extremes(_in_units(region))
    # A constant example has only its size to go by, and an all-zero one not even that.
    spread = torch.where(high > low, high - low, high.abs())
    spread = torch.where((spread > 0) & spread.isfinite(), spread, 1.0)
    return spread if region.scale is None else spread.clamp_max(_SCALED_RANGE)


def default_reach(region: Region) -> Tensor:
    """[examples, 1]: the δ of a map. With ``scale`` it is one unit, or less for small values."""
    return default_noise(region) if region.scale is None else value_range(region) / _SCALED_RANGE


def default_noise(region: Region) -> Tensor:
    """[examples, 1]: the standard deviation of the copies, in units of scale."""
    std = _NOISE_SHARE * value_range(region)
    if region.scale is not None and region.is_table:
        return std
    values = _in_units(region)
    centred = values - values.nanmean(dim=1, keepdim=True)
    deviation = centred.square().nanmean(dim=1, keepdim=True).sqrt()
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
