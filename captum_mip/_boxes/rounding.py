"""A proved box in whole steps, for integer features and categories."""

from collections.abc import Callable

import torch
from torch import Tensor

from captum_mip._region import Region

# While coarse sides are rounded up, the others lend this share of their widths.
_LENT = 0.5
# A side is coarse if rounding it down takes more than this share.
_COARSE = 0.2


def in_whole_steps(region: Region, widths: Tensor, holds: Callable[[Tensor], Tensor]) -> Tensor:
    """A box near ``widths`` [examples, 2 groups] that ``holds``, or else a point."""
    floor = region.whole_steps(widths)
    is_coarse = floor < (1 - _COARSE) * widths
    box = floor.where(is_coarse, region.whole_steps(widths * (1 - _LENT)))
    box = _stepped_up(region, box * holds(box)[:, None], (widths - floor) * is_coarse, holds)
    low, high = torch.full_like(box[:, :1], -1), torch.full_like(box[:, :1], 3)
    for _ in range(8):
        middle = (low + high) / 2
        grown = region.whole_steps((widths * 2**middle).minimum(region.caps))
        trial = box.where(is_coarse, grown.maximum(box))
        fits = holds(trial)[:, None]
        box, low, high = trial.where(fits, box), middle.where(fits, low), high.where(fits, middle)
    return _stepped_up(region, box, widths * (box < region.caps), holds)


def _stepped_up(
    region: Region, box: Tensor, wishes: Tensor, holds: Callable[[Tensor], Tensor]
) -> Tensor:
    """Try one more step on each whole side that has a wish, the greatest first."""
    steps = region.steps
    wishes, order = (wishes / steps).where(steps > 0, 0).sort(dim=1, descending=True, stable=True)
    for place in range(int((wishes > 0).sum(dim=1).max())):
        side = order[:, place, None]
        more = steps.gather(1, side) * (wishes[:, place, None] > 0)
        trial = region.whole_steps(box.scatter_add(1, side, more).minimum(region.caps))
        box = trial.where(holds(trial)[:, None], box)
    return box
