"""The paper's LP for one example: the box of largest total width under some rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._region import Region
from captum_mip._rows.rows import Row
from captum_mip._rows.tangents import POOLED


@dataclass(frozen=True)
class Box:
    """The box of one example.

    Attributes:
        widths: [1, 2 groups], the paper's (u, v).
        rivals: Those that bind.
        prices: [rows], the duals of the LP that gave it.
    """

    widths: Tensor
    slack: float
    objective: float
    rivals: tuple[int, ...]
    prices: tuple[float, ...]


def solve_box(rows: Sequence[Row], region: Region, penalty: float, backend: lp.Solver) -> Box:
    """All on the CPU. Groups that cannot move are left out of the LP, and get no width."""
    columns = region.movable[0].repeat(2).numpy()
    matrix = torch.cat([row.coefficients for row in rows]).numpy()
    limits = torch.cat([row.limit for row in rows]).numpy().astype(np.float64)
    # A rival that is ruled out for this example has an infinite limit.
    limits = np.minimum(limits, np.finfo(np.float32).max)
    matrix = matrix if columns.all() else matrix[:, columns]
    solution = lp.solve(lp.Problem(matrix, limits, float(region.delta), penalty), backend)
    widths = np.zeros((1, len(columns)))
    widths[0, columns] = solution.widths
    binding = set(torch.cat([row.rival for row in rows]).numpy()[solution.prices > 0].tolist())
    return Box(
        torch.from_numpy(widths).to(region.x.dtype),
        solution.slack,
        solution.objective,
        tuple(sorted(binding - {POOLED})),
        tuple(solution.prices),
    )
