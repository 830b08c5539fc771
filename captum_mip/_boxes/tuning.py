"""The widths of largest volume under a bound whose rows change with the box.

At the largest volume, a step in the logarithm of any width below its cap costs the bound
the same. Each step evens those costs out, and keeps the worst load at one.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from captum_mip._boxes.boxes import log_volume
from captum_mip._rows.bounds.propagation import Slopes

# From widths [examples, 2 groups], the share of each margin that the box can take.
Loads = Callable[[Tensor], Tensor]

_STEPS = 12
# Tuning starts from this share of a nearly even box. Grown from inside, a box keeps ReLUs
# decided that a larger start would lose for good.
_START = 0.05
# The most that the whole box's logarithm grows in a step at the full rate.
_GROWTH = 1.5
# The first and the last step's share of the way to the widths that the costs ask for.
_FIRST_RATE, _LAST_RATE = 0.7, 0.1
# The first step of the ReLUs' lower slopes, and how fast the weight moves to a rival that binds.
_SLOPE_RATE = 0.4
_RIVAL_RATE = 3.0
# The last steps only scale the box, to a worst load between these. The rest is for rounding.
_LEAST_LOAD, _MOST_LOAD = 0.99, 0.9995
_MOST_SCALINGS = 16


def tuned(widths: Tensor, caps: Tensor, loads: Loads, slopes: Slopes) -> Tensor:
    """``slopes``, which ``loads`` reads and fills, are tuned in place along with the widths."""
    weights, optimizer = None, None
    widths = (_START * (widths * log_volume(widths).exp()[:, None]).sqrt()).minimum(widths)
    for step in range(_STEPS):
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** (step / _STEPS)
        with torch.enable_grad():
            found = loads(widths.requires_grad_())
            worst = found.detach().amax(dim=1, keepdim=True).clamp_min(1e-9)
            # Estimates of the rows' duals.
            earlier = 0 if weights is None else (weights + 0.01 / found.shape[1]).log()
            weights = (earlier + _RIVAL_RATE * found.detach() / worst).softmax(dim=1)
            mean = (found * weights).sum(dim=1, keepdim=True)
            (mean / mean.detach().clamp_min(1e-9)).sum().backward()
        assert widths.grad is not None
        costs = (widths.grad * widths).nan_to_num(0, 0, 0).clamp_min(0)
        widths = _stepped(widths.detach(), caps, costs, worst, rate)
        if slopes:
            optimizer = optimizer or torch.optim.Adam(slopes.values(), betas=(0.6, 0.9))
            optimizer.param_groups[0]["lr"] = _SLOPE_RATE * rate / _FIRST_RATE
            optimizer.step()
            optimizer.zero_grad()
            for own in slopes.values():
                own.nan_to_num_().clamp_(0, 1)
    return _scaled(widths, caps, loads, costs.sum(dim=1, keepdim=True).clamp(0.5, 8))


def _stepped(widths: Tensor, caps: Tensor, costs: Tensor, worst: Tensor, rate: float) -> Tensor:
    """``costs`` are the growth of the load's logarithm with each width's."""
    power = costs.sum(dim=1, keepdim=True)
    is_inner = (widths > 0) & (widths < caps)
    level = (costs * is_inner).sum(1, keepdim=True) / is_inner.sum(1, keepdim=True).clamp_min(1)
    level = level.where(level > 0, costs.amax(dim=1, keepdim=True))
    factors = (level / costs).nan_to_num(1).clamp(1 / 4, 4) ** rate
    most, wanted = (caps / widths).nan_to_num(1), power * worst ** (-1 / power.clamp_min(0.3))
    # The load is taken as linear in the widths. Bisect for a common factor, which the caps cut off.
    low, high = torch.full_like(power, -12), torch.full_like(power, _GROWTH * rate)
    for _ in range(14):
        middle = (low + high) / 2
        fits = (costs * (factors * middle.exp()).minimum(most)).sum(dim=1, keepdim=True) <= wanted
        low, high = middle.where(fits, low), high.where(fits, middle)
    return (widths * factors * low.exp()).minimum(caps)


def _scaled(widths: Tensor, caps: Tensor, loads: Loads, power: Tensor) -> Tensor:
    """Newton's steps in the logarithm of a factor, and bisection where the load has a cliff."""
    shift, low, high = (torch.full_like(power, value) for value in (0, -torch.inf, torch.inf))
    for turn in range(_MOST_SCALINGS):
        box = (widths * shift.exp()).minimum(caps)
        worst = loads(box).amax(dim=1, keepdim=True).clamp_min(1e-9)
        holds = worst <= _MOST_LOAD
        low, high = shift.where(holds, low), high.where(holds, shift)
        is_whole = ((box == caps) | (box == 0)).all(dim=1, keepdim=True)
        is_done = holds & ((worst >= _LEAST_LOAD) | is_whole | (high - low < 0.01))
        if is_done.all():
            break
        # A step that falls short, as where most widths are at their caps, doubles.
        step = ((_MOST_LOAD - 0.002) / worst).log().div(power).mul(2**turn).clamp(-2, 1)
        following = (shift + step).where((high - low).isinf(), (low + high) / 2)
        shift = shift.where(is_done, following.where(high - low >= 0.01, low))
    return (widths * low.where(low.isfinite(), shift).exp()).minimum(caps)
