"""The noisy copies, and the example's range, from which the default sizes come."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captum_mip.block import Block

# The default noise, as a share of the range: less leaves the gradient's own noise in the
# map, more explains another input.
_NOISE_SHARE = 0.1
# It is also held to this many standard deviations of the example's values. A few outliers
# set the range of embeddings and sparse inputs, and a tenth of it would drown the rest.
_NOISE_DEVIATIONS = 0.6
# With a unit per feature, x / scale holds offsets that are no spread: a year over its
# standard deviation is in the hundreds. The range is then cut off here.
_WIDEST_SCALED_RANGE = 10.0


def value_range(block: Block) -> Tensor:
    """[examples, 1]: the spread of each example's movable features, in units of scale."""
    low, high = _extremes(_in_units(block))
    # A constant example has only its size to go by, and an all-zero one not even that.
    spread = torch.where(high > low, high - low, high.abs())
    spread = torch.where((spread > 0) & spread.isfinite(), spread, 1.0)
    if block.scale is None:
        return spread
    finest, coarsest = _extremes(block.scale.where(block.scale > 0, torch.nan))
    return torch.where(finest < coarsest, spread.clamp_max(_WIDEST_SCALED_RANGE), spread)


def _default_std(block: Block) -> Tensor:
    values = _in_units(block)
    centred = values - values.nanmean(dim=1, keepdim=True)
    deviation = centred.square().nanmean(dim=1, keepdim=True).sqrt()
    std = _NOISE_SHARE * value_range(block)
    # A constant example's deviation is only rounding.
    return torch.where(deviation > 1e-3 * std, std.minimum(_NOISE_DEVIATIONS * deviation), std)


def _in_units(block: Block) -> Tensor:
    """x / scale, and NaN for frozen features."""
    if block.scale is None:
        return block.x
    return (block.x / block.scale).where(block.scale > 0, torch.nan)


def _extremes(values: Tensor) -> tuple[Tensor, Tensor]:
    return (
        values.nan_to_num(torch.inf).amin(dim=1, keepdim=True),
        values.nan_to_num(-torch.inf).amax(dim=1, keepdim=True),
    )


@dataclass(frozen=True)
class Copies:
    """Point 0 is the input. Point k adds the k-th seeded noise, the same for every example.

    ``std`` has shape [examples, 1 or features], in units of scale.
    """

    block: Block
    std: Tensor
    seed: int

    @classmethod
    def of(cls, block: Block, noise_std: float | None, seed: int) -> "Copies":
        if noise_std is None:
            return cls(block, _default_std(block), seed)
        return cls(block, block.x.new_full((len(block.x), 1), noise_std), seed)

    def pick(self, index: int) -> "Copies":
        """The copies of one example."""
        return Copies(self.block.pick(index), self.std[index][None], self.seed)

    def at(self, points: Sequence[int]) -> Tensor:
        """[points, examples, features]. Drawn on demand, so that memory does not grow."""
        x = self.block.x
        noise = np.zeros((len(points), 1, x.shape[1]), dtype=np.float32)
        for row, point in zip(noise, points, strict=True):
            if point:
                np.random.default_rng([self.seed, point]).standard_normal(out=row, dtype=np.float32)
        unit = self.block.scaled(self.std)
        return self.block.clamp(torch.addcmul(x, torch.from_numpy(noise).to(x), unit))
