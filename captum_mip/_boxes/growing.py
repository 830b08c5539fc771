"""A wider proved box, from bounds that hold only where a margin could break.

A row that fails for a box fails in one corner of it, and any point that breaks the margin lies
there. Over that corner the activations vary less, so their lines are closer, and the next row
fails in a smaller corner or in none (Kotha et al., 2023). What holds for a box holds for any
within it, so one chain of rows serves a box that shrinks until they meet.
"""

from functools import partial

import torch
from torch import Tensor

from captum_mip._region import Region
from captum_mip._rows.bounds.propagation import Bounds, Fall, fall_in_box

# The chain starts from this multiple of the box that plain rows prove.
_START = 1.7
# Fewer rounds cost less, and end at a smaller box.
_ROUNDS = 12
# The most that a round takes of what the box has over the plain one, in logarithms.
_MOST_SHRINK = 0.35
# An example's rivals times its network's size. Beyond it the rounds cost seconds and gain little.
MOST_VALUES = 2**21
# Of the examples that go together. More would leave the processor's cache.
_VALUES_AT_ONCE = 2**21
# The search for a corner's multiplier: the middle and half the span of its logarithm, and steps.
_MIDDLE, _SPAN, _HALVINGS = 0.7, 2.8, 4


def cornered(
    bounds: Bounds, region: Region, widths: Tensor, margins: Tensor, blur: float, size: int
) -> list[Tensor]:
    """A box around ``widths``, and slopes and limits that nearly allow it.

    The rows are as from :meth:`Bounds.margins`, less ``blur``, but bound a margin only at the
    points that break it. So a box that they allow has no such point. ``size`` is an example's
    rivals times its network's size.
    """
    parts = [
        _chain(bounds.take(some), region.take(some), widths[some], margins[some], blur)
        for some in torch.arange(len(widths)).split(max(1, _VALUES_AT_ONCE // size))
    ]
    return [torch.cat(each) for each in zip(*parts, strict=True)]


def _chain(
    bounds: Bounds, region: Region, widths: Tensor, margins: Tensor, blur: float
) -> tuple[Tensor, Tensor, Tensor]:
    examples, rivals = margins.isfinite().nonzero().T
    size, last = (torch.full_like(widths[:, :1], value) for value in (_START, torch.inf))
    places = examples
    box = (size * widths).minimum(region.caps)
    moves = region.moves(box)
    slopes, limits = bounds.margins(*moves, partial(fall_in_box, *moves))
    slopes, limits = slopes.clone(), limits - blur
    for left in range(_ROUNDS, 0, -1):
        lowest = limits - fall_in_box(*region.moves(box), slopes)
        fails = lowest[examples, rivals] < 0
        if not fails.any():
            break
        # In logarithms: how much smaller the rows want the box. It shrinks by what the rounds
        # that are left would not gain, if each gained as much as the last.
        lack = (1 - lowest / margins).where(lowest < 0, 1).amax(dim=1, keepdim=True).log()
        shrink = (lack / left - (last - lack)).nan_to_num(0).clamp_min(0)
        shrink = shrink.minimum(_MOST_SHRINK * size.log())
        size, last = (size / shrink.exp()).clamp_min(1), lack - shrink
        box = (size * widths).minimum(region.caps)
        bounds, examples, rivals = bounds.take(places[fails]), examples[fails], rivals[fails]
        places = torch.arange(len(examples))
        down, up = (move[examples] for move in region.moves(box))
        fall = _in_corner(down, up, slopes[examples, rivals], limits[examples, rivals])
        new_slopes, new_limits = bounds.margins(down, up, fall, is_box=False)
        slopes[examples, rivals] = new_slopes[places, rivals]
        limits[examples, rivals] = new_limits[places, rivals] - blur
    return box, slopes, limits


def _in_corner(down: Tensor, up: Tensor, slope: Tensor, limit: Tensor) -> Fall:
    """Within the box, over the moves d with ``limit + slope · d <= 0``."""
    slope, limit, in_box = slope[:, None], limit[:, None], partial(fall_in_box, down, up)
    half = ((up + down) / 2)[..., None].float()
    weights = slope.mT.abs().float() * half
    at_middle = (limit[..., None] + slope @ ((up - down) / 2)[..., None]).float()

    def fall(forms: Tensor) -> Tensor:
        # Any positive multiple of the row may be added. The best moves the form's lowest point
        # on to the corner's edge: a feature changes its end where the multiple passes its turn.
        rough = forms.float()
        turns = (rough / -slope.float()).nan_to_num_()
        price = rough.abs() @ half / weights.sum(dim=1, keepdim=True)
        price = price * torch.e**_MIDDLE
        for step in range(1, _HALVINGS + 1):
            outside = at_middle + (turns - price).sign_() @ weights
            price = price * (outside.sign() * (_SPAN / 2**step)).exp()
        price = price.nan_to_num(0, 0).to(forms.dtype)
        return in_box(forms.addcmul(price, slope)) - price[..., 0] * limit

    return fall
