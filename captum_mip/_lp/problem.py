"""The paper's LP, and the general form in which a solver receives it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Of primal and dual feasibility, in both solvers and in the reductions.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Problem:
    """Equations (3.5) to (3.7), with the widths y = (u, v) in one vector::

        maximise    sum(y) - penalty * w
        subject to  rows @ y - w <= limits,  0 <= y <= delta,  w >= 0

    ``rows`` is non-negative. An infinite ``penalty`` is the hard LP.
    """

    rows: Array
    limits: Array
    delta: float
    penalty: float


@dataclass(frozen=True)
class Solution:
    """The widths y, the slack w, the objective, and the rows' duals (0 unless binding)."""

    widths: Array
    slack: float
    objective: float
    prices: Array


@dataclass(frozen=True)
class Program:
    """Maximise ``gains @ z`` subject to ``matrix @ z <= limits``, ``0 <= z <= upper``."""

    gains: Array
    matrix: Array
    limits: Array
    upper: Array

    def sparse_rows(self) -> tuple[NDArray[np.int32], NDArray[np.int32], Array]:
        """The matrix in compressed rows: starts (one more than rows), columns, values."""
        rows, columns = np.nonzero(self.matrix)
        starts = np.searchsorted(rows, np.arange(len(self.matrix) + 1))
        return starts.astype(np.int32), columns.astype(np.int32), self.matrix[rows, columns]


@dataclass(frozen=True)
class Vertex:
    """An optimal basic solution of a :class:`Program`. The duals are non-negative."""

    values: Array
    duals: Array


Backend = Callable[[Program], Vertex]


class SolverUnavailableError(RuntimeError):
    """The solver has no package or no usable licence."""

    def __init__(self, message: str, is_absent: bool = False, may_pass: bool = False) -> None:
        """``is_absent``: it was never set up. ``may_pass``: its licence server is busy or away."""
        super().__init__(message)
        self.is_absent, self.may_pass = is_absent, may_pass
