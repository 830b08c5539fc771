"""Tangents as rows of the LP, and the default δ."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from captum_mip._region import Region
from captum_mip._region.sizes import value_range
from captum_mip._rows.tangents import Tangent

# The default δ is the larger of this share of the example's range, as in the paper, and
# this multiple of the largest uniform box, so that a confident model still has to choose.
_RANGE_SHARE = 0.1
_UNIFORM_BOXES = 3.0


@dataclass(frozen=True)
class Row:
    """``coefficients · (u, v) − w <= limit``; the other fields are those of its tangent.

    Attributes:
        coefficients: [examples, 2 groups].
        rising: [examples, features], those that help the rival by rising: the worst corner.
    """

    coefficients: Tensor
    limit: Tensor
    rival: Tensor
    point: int
    rising: Tensor | None

    def changed(self, change: Callable[[Tensor], Tensor]) -> Row:
        """The row with a ``change`` to each of its tensors."""
        rising = None if self.rising is None else change(self.rising)
        return Row(
            change(self.coefficients), change(self.limit), change(self.rival), self.point, rising
        )


def by_example(rows: Sequence[Row]) -> list[list[Row]]:
    """Each example's own rows, on the CPU."""
    near = [row.changed(Tensor.cpu) for row in rows]
    ones = (itemgetter(slice(index, index + 1)) for index in range(len(rows[0].limit)))
    return [[row.changed(one) for row in near] for one in ones]


def coefficients(gradient: Tensor, region: Region) -> Tensor:
    """Equations (3.4) and (3.7): the worst corner gives Σh⁻ for u and Σh⁺ for v.

    From [..., examples, features] to [..., examples, 2 groups].
    """
    up = gradient.clamp_min(0)
    sides = (up - gradient) * region.reach[0], up * region.reach[1]
    return torch.cat([region.groups.sum(side) for side in sides], dim=-1)


def make_row(tangent: Tangent, region: Region, keep_corner: bool = False) -> Row:
    rising = tangent.gradient > 0 if keep_corner else None
    return Row(
        coefficients(tangent.gradient, region), tangent.limit, tangent.rival, tangent.point, rising
    )


def make_rows(
    tangents: Iterable[Tangent], count: int, region: Region, keep_corner: bool
) -> list[Row]:
    """The rows of ``count`` tangents, in storage that is set aside before they are taken.

    Small tensors that outlive a pass fragment the heap, which then grows by megabytes a row.
    """
    limits = region.x.new_empty(count, len(region.x))
    matrix = region.x.new_empty(*limits.shape, 2 * region.groups.count)
    rows = []
    for tangent, place, limit in zip(tangents, matrix, limits, strict=True):
        row = make_row(tangent, region, keep_corner)
        rows.append(
            replace(row, coefficients=place.copy_(row.coefficients), limit=limit.copy_(row.limit))
        )
    return rows


def default_delta(tangents: Sequence[Tangent], region: Region) -> Tensor:
    """[examples, 1]: a δ that follows the example's units and the model's confidence."""
    radii = torch.stack([t.limit.abs() / region.scaled(t.gradient.abs()).sum(1) for t in tangents])
    radius = radii.nan_to_num(torch.inf, torch.inf).amin(dim=0)[:, None].nan_to_num(posinf=0)
    return torch.maximum(_RANGE_SHARE * value_range(region), _UNIFORM_BOXES * radius)
