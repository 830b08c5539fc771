"""Exact reductions that keep the solver's problem small.

Simplex time grows about as the square of the columns, and few rows bind. So the solver
sees bundles of columns that share one variable, and only the rows found violated. Its
duals price the full problem; bundles whose members disagree are split and violated rows
are added, until the solution is optimal for the full problem.
"""

import numpy as np
from numpy.typing import NDArray

from captum_mip._lp.problem import TOLERANCE, Array, Backend, Program, Vertex

Labels = NDArray[np.intp]

# Up to this many columns one plain solve is faster than several merged ones.
PLAIN_COLUMNS = 600
# Rows added per round: more mean fewer rounds, but larger problems.
NEW_ROWS = 24
# Bundles cut per round, those with the largest duality gap: the same trade.
_NEW_BUNDLES = 150


def solve_reduced(program: Program, backend: Backend) -> Vertex:
    """Solve a program whose columns lie in [0, 1] and gain 1, except the last (the slack)."""
    n_rows, n_columns = program.matrix.shape
    if n_columns <= PLAIN_COLUMNS and n_rows <= NEW_ROWS:
        return backend(program)
    active = np.argsort(program.limits - program.matrix[:, :-1].sum(axis=1))[:NEW_ROWS]
    labels = _first_bundles(program.matrix[active, :-1])
    while True:
        matrix = program.matrix[active]
        merged = backend(_merge(program, matrix, program.limits[active], labels))
        values = np.append(merged.values[labels], merged.values[-1])
        excess = program.matrix @ values - program.limits
        excess[active] = 0
        violated = np.argsort(-excess)[:NEW_ROWS]
        violated = violated[excess[violated] > TOLERANCE]
        finer = _split(labels, 1 - merged.duals @ matrix[:, :-1], values[:-1])
        if not len(violated) and finer.max() == labels.max():
            duals = np.zeros(n_rows)
            duals[active] = merged.duals
            return Vertex(values, duals)
        active, labels = np.append(active, violated), finer


def _first_bundles(matrix: Array) -> Labels:
    """Bundles of columns of about the same size, on a logarithmic scale."""
    if matrix.shape[1] <= PLAIN_COLUMNS:
        return np.arange(matrix.shape[1])
    size = np.log2(np.maximum(matrix.sum(axis=0), 1e-12))
    return _renumber((4 * (size - size.min())).astype(np.intp))


def _merge(program: Program, matrix: Array, limits: Array, labels: Labels) -> Program:
    sums = np.stack([np.bincount(labels, weights=row[:-1]) for row in matrix])
    return Program(
        gains=np.append(np.bincount(labels), program.gains[-1]),
        matrix=np.column_stack([sums, matrix[:, -1]]),
        limits=limits,
        upper=np.append(np.ones(sums.shape[1]), program.upper[-1]),
    )


def _split(labels: Labels, profit: Array, values: Array) -> Labels:
    """Cut bundles in which some columns should rise and others should fall.

    Where there is none, every column is at the bound that its profit asks for, so the
    duality gap of the full problem is zero.
    """
    rises, falls = (np.bincount(labels, weights=side > TOLERANCE) > 0 for side in (profit, -profit))
    gaps = np.bincount(labels, weights=np.maximum(profit, 0) - profit * values) * (rises & falls)
    cut = np.zeros(len(gaps), dtype=bool)
    cut[np.argsort(-gaps)[:_NEW_BUNDLES]] = True
    return _renumber(2 * labels + ((cut & (gaps > 0))[labels] & (profit > 0)))


def _renumber(keys: Labels) -> Labels:
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys].astype(np.intp, copy=False)
