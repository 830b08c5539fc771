"""How far each group may move while all else stays, by a scan along its own sides."""

import torch
from torch import Tensor

from captum_mip._region.points import moved
from captum_mip._rows.probe import Probe

# Points along a side, and then as many within the step in which it first breaks.
_STOPS = 24
# A scan of more sides than this would cost more than the sampling that it prepares.
_MOST_SIDES = 2048
_VALUES_AT_ONCE = 2**22


def is_broken(probe: Probe, margins: Tensor) -> Tensor:
    """[copies, examples]. A tie counts, as it may go either way, unless the input has it."""
    probe.check(margins, " at a point in the box (see delta, bounds)")
    return ((margins < 0) | ((margins == 0) & (probe.margins > 0))).any(dim=2)


def alone(probe: Probe) -> Tensor:
    """[examples, 2 groups]: the widths up to the first stop that breaks the condition."""
    region = probe.region
    sides = region.caps.any(dim=0).nonzero()[:, 0]
    if not 0 < len(sides) <= _MOST_SIDES:
        return region.caps
    low, high = torch.zeros_like(region.caps), region.caps
    shares = torch.arange(1, _STOPS + 1).to(low)[:, None, None] / _STOPS
    for _ in range(2):
        stops = region.whole_steps(low.lerp(high, shares))
        # Whole steps repeat, and a side that holds to its end needs no second look.
        is_new = (stops > torch.cat([low[None], stops[:-1]])).any(dim=1)
        broken = torch.zeros_like(stops, dtype=torch.bool)
        for some in is_new.nonzero().split(max(1, _VALUES_AT_ONCE // region.caps.numel())):
            stop, side = some.T
            widths = stops[stop] * (
                torch.arange(low.shape[1], device=low.device) == side[:, None, None]
            )
            if len(some):
                broken[stop, :, side] = is_broken(probe, probe.margins_at(moved(region, widths)))
        high = stops.where(broken, high).amin(dim=0)
        low = (
            stops.where((stops < high) | ~broken.any(dim=0), low).amax(dim=0).where(low < high, low)
        )
    return low
