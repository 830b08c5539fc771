"""One example's box: the step from rows to the LP package, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from captum_mip import lp
from captum_mip.block import Block
from captum_mip.rows import Row


@dataclass(frozen=True)
class Box:
    """The box of one example. ``widths`` is (u, v), of shape [1, 2 groups]."""

    widths: Tensor
    slack: float
    objective: float
    rivals: tuple[int, ...]
    counterexample: Tensor | None = None
    counterexample_class: int = -1


@dataclass(frozen=True)
class BoxSolver:
    """Solves the LP of one example for changing rows."""

    block: Block
    delta: Tensor
    penalty: float
    backend: lp.Solver

    def solve(self, rows: Sequence[Row]) -> lp.Solution:
        """Groups that cannot move are left out of the LP, and get no width."""
        columns = self.block.movable[0].repeat(2).cpu().numpy()
        matrix = torch.cat([row.coefficients for row in rows]).cpu().numpy()
        limits = torch.cat([row.limit for row in rows]).cpu().numpy().astype(np.float64)
        matrix = matrix if columns.all() else matrix[:, columns]
        solution = lp.solve(
            lp.Problem(matrix, limits, float(self.delta), self.penalty), self.backend
        )
        widths = np.zeros(len(columns))
        widths[columns] = solution.widths
        return replace(solution, widths=widths)

    def widths(self, solution: lp.Solution) -> Tensor:
        """The solution's (u, v) as a row beside the example."""
        return (
            torch.from_numpy(solution.widths).to(self.block.x.dtype).to(self.block.x.device)[None]
        )
