"""Many small hard LPs, several to a call of the solver, whose setup outlasts any one of them."""

import math

import numpy as np

from captum_mip._lp.problem import Array, Backend, Problem
from captum_mip._lp.reduce import NEW_ROWS, PLAIN_COLUMNS
from captum_mip._lp.solve import solve


def dual_shares(rows: Array, limits: Array, backend: Backend) -> Array:
    """[problems, rows]: each LP's duals, scaled to a sum of one or else zero.

    ``rows`` is [problems, rows, columns] and ``limits`` [problems, rows]. Both are non-negative,
    and widths lie in [0, 1].
    """
    _, n_rows, n_columns = rows.shape
    together = max(1, min(NEW_ROWS // n_rows, (PLAIN_COLUMNS - 1) // n_columns))
    # Each in its own unit, so that none is rounded away beside another.
    units = rows.max(axis=(1, 2))[:, None]
    units[units == 0] = 1
    rows, limits, found = rows / units[..., None], limits / units, []
    for start in range(0, len(rows), together):
        some = slice(start, start + together)
        blocks = rows[some, :, None] * np.eye(len(rows[some]))[:, None, :, None]
        matrix = blocks.reshape(limits[some].size, -1)
        found.append(solve(Problem(matrix, limits[some].ravel(), 1.0, math.inf), backend).prices)
    duals = np.concatenate(found).reshape(limits.shape)
    totals = duals.sum(axis=1, keepdims=True)
    return duals / np.where(totals > 0, totals, 1)
