"""Tangents as rows of the LP, and the default δ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_mip.block import Block
from captum_mip.noise import value_range
from captum_mip.tangents import Tangent

# The default δ is the larger of this share of the example's range, as in the paper, and
# this multiple of the largest uniform box, so that a confident model still has to choose.
_RANGE_SHARE = 0.1
_UNIFORM_BOXES = 3.0


@dataclass(frozen=True)
class Row:
    """``coefficients · (u, v) − w <= limit``, for each example of a block.

    ``rising`` marks the features that help the rival by rising: the worst corner.
    """

    coefficients: Tensor
    limit: Tensor
    rival: Tensor
    point: int
    rising: Tensor | None

    def pick(self, index: int) -> "Row":
        """The row of one example."""
        one = slice(index, index + 1)
        return replace(
            self,
            coefficients=self.coefficients[one],
            limit=self.limit[one],
            rival=self.rival[one],
            rising=None if self.rising is None else self.rising[one],
        )


def make_row(tangent: Tangent, block: Block, delta: Tensor, keep_corner: bool = False) -> Row:
    """Equations (3.4) and (3.7): the worst corner gives Σh⁻ for u and Σh⁺ for v."""
    up = tangent.gradient.clamp_min(0)
    down = up - tangent.gradient
    if (reach := block.reach(delta)) is not None:
        down, up = down * reach[0], up * reach[1]
    coefficients = torch.cat([block.groups.sum(down), block.groups.sum(up)], dim=1)
    rising = tangent.gradient > 0 if keep_corner else None
    return Row(coefficients, tangent.limit, tangent.rival, tangent.point, rising)


def make_rows(
    tangents: Iterable[Tangent], count: int, block: Block, delta: Tensor, keep_corner: bool
) -> list[Row]:
    """The rows of ``count`` tangents, in storage that is set aside before they are taken.

    Small tensors that outlive a pass fragment the heap, which then grows by megabytes a row.
    """
    limits = block.x.new_empty(count, len(block.x))
    matrix = block.x.new_empty(*limits.shape, 2 * block.groups.count)
    rows = []
    for tangent, coefficients, limit in zip(tangents, matrix, limits, strict=True):
        row = make_row(tangent, block, delta, keep_corner)
        coefficients.copy_(row.coefficients)
        rows.append(replace(row, coefficients=coefficients, limit=limit.copy_(row.limit)))
    return rows


def default_delta(tangents: Sequence[Tangent], block: Block) -> Tensor:
    """[examples, 1]: a δ that follows the example's units and the model's confidence."""
    radii = torch.stack(
        [
            tangent.limit.abs() / block.scaled(tangent.gradient.abs()).sum(dim=1)
            for tangent in tangents
        ]
    )
    radius = radii.nan_to_num(torch.inf, torch.inf).amin(dim=0)[:, None].nan_to_num(posinf=0)
    return torch.maximum(_RANGE_SHARE * value_range(block), _UNIFORM_BOXES * radius)
