"""The MOSEK adapter, on the Optimizer API."""

import mosek
import numpy as np

from captum_mip._lp.problem import Program, SolverUnavailableError, Vertex

_LICENCE_CODES = range(1000, 1029)


def solve(program: Program) -> Vertex:
    """Solve by the dual simplex, and read the basic solution."""
    with mosek.Task() as task:
        _load(task, program)
        try:
            task.optimize()
        except mosek.Error as error:
            if int(error.errno) in _LICENCE_CODES:
                raise SolverUnavailableError(str(error)) from error
            raise
        status = task.getsolsta(mosek.soltype.bas)
        if status != mosek.solsta.optimal:
            raise RuntimeError(f"MOSEK ended with status {status}.")
        return Vertex(
            np.array(task.getxx(mosek.soltype.bas)), np.array(task.gety(mosek.soltype.bas))
        )


def _load(task: mosek.Task, program: Program) -> None:
    n_rows, n_columns = program.matrix.shape
    starts, columns, values = program.sparse_rows()
    starts64 = starts.astype(np.int64)
    keys = [mosek.boundkey.lo if np.isinf(top) else mosek.boundkey.ra for top in program.upper]
    task.appendvars(n_columns)
    task.appendcons(n_rows)
    task.putobjsense(mosek.objsense.maximize)
    task.putcslice(0, n_columns, program.gains)
    task.putvarboundslice(0, n_columns, keys, np.zeros(n_columns), program.upper)
    task.putconboundslice(
        0, n_rows, [mosek.boundkey.up] * n_rows, np.full(n_rows, -np.inf), program.limits
    )
    task.putarowslice(0, n_rows, starts64[:-1], starts64[1:], columns, values)
    task.putintparam(mosek.iparam.optimizer, mosek.optimizertype.dual_simplex)
