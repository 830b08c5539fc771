"""Solve the paper's LP: scale it, hand it to a solver, and scale the answer back."""

import math

import numpy as np

from captum_mip._lp.problem import Array, Backend, Problem, Program, Solution
from captum_mip._lp.reduce import solve_reduced

# At a higher price of the slack, in scaled units, no solver could tell the LP from the hard one.
_HARD_PRICE = 1e12


def solve(problem: Problem, backend: Backend) -> Solution:
    """Solve ``problem``. An infeasible hard LP gets the least slack that it needs."""
    if not (np.isfinite(problem.rows).all() and np.isfinite(problem.limits).all()):
        raise ValueError("The LP's rows and limits must be finite.")
    # Rows are non-negative, so y = 0 is feasible once the slack covers the lowest limit.
    least_slack = max(0.0, -float(problem.limits.min()))
    largest = problem.delta * problem.rows.max(axis=1, initial=0).astype(np.float64)
    slack_unit = float(largest.max()) or 1.0
    row_units = np.maximum(largest, 1e-9 * slack_unit)
    program = _scaled(problem, problem.limits + least_slack, row_units, slack_unit)
    vertex = solve_reduced(program, backend)
    widths = problem.delta * vertex.values[:-1].clip(0, 1)
    slack = least_slack + slack_unit * max(0.0, float(vertex.values[-1]))
    cost = 0.0 if math.isinf(problem.penalty) else problem.penalty * slack
    prices = vertex.duals.clip(min=0) * problem.delta / row_units
    return Solution(widths, slack, float(widths.sum()) - cost, prices)


def _scaled(problem: Problem, limits: Array, row_units: Array, slack_unit: float) -> Program:
    """The LP in widths y/δ, with the slack as the last column and each row in its own unit.

    Unscaled gradients can be smaller than the coefficients that solvers drop.
    """
    n_rows, n_widths = problem.rows.shape
    matrix = np.empty((n_rows, n_widths + 1))
    np.multiply(problem.rows, (problem.delta / row_units)[:, None], out=matrix[:, :-1])
    gains, upper = np.ones(n_widths + 1), np.ones(n_widths + 1)
    price = problem.penalty * slack_unit / problem.delta
    if price > _HARD_PRICE:
        matrix[:, -1], gains[-1] = 0.0, -1.0
    else:
        matrix[:, -1] = -slack_unit / row_units
        gains[-1] = -price
    upper[-1] = np.inf
    # No row can exceed its number of columns; a larger limit only harms the conditioning.
    scaled_limits = np.minimum(limits / row_units, n_widths + 1.0)
    return Program(gains, matrix, scaled_limits, upper)
