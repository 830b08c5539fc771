"""The MOSEK adapter, on the Optimizer API."""

import mosek
import numpy as np

from captum_mip._lp.problem import TOLERANCE, Program, SolverUnavailableError, Vertex

_LICENCE_CODES = range(1000, 1029)
_PASSING = (
    mosek.rescode.err_flexlm,
    mosek.rescode.err_license_cannot_allocate,
    mosek.rescode.err_license_cannot_connect,
    mosek.rescode.err_license_max,
    mosek.rescode.err_license_moseklm_daemon,
    mosek.rescode.err_license_server,
)
# Rows that span many decades can stall the dual simplex. The others then get through; the
# interior-point method ends with a basis, too.
_ATTEMPTS = (
    mosek.optimizertype.dual_simplex,
    mosek.optimizertype.primal_simplex,
    mosek.optimizertype.intpnt,
)


def solve(program: Program) -> Vertex:
    """Solve by the dual simplex, and read the basic solution."""
    basic = mosek.soltype.bas
    for optimizer in _ATTEMPTS:
        with mosek.Task() as task:
            _load(task, program)
            task.putintparam(mosek.iparam.optimizer, optimizer)
            code = _optimize(task)
            status = task.getsolsta(basic) if task.solutiondef(basic) else mosek.solsta.unknown
            if status == mosek.solsta.optimal:
                return Vertex(np.array(task.getxx(basic)), np.array(task.gety(basic)))
    raise RuntimeError(
        f"MOSEK ended with status {status} and termination code {code}. If the features differ "
        "widely in units, give scale; or use solver='highs'."
    )


def _optimize(task: mosek.Task) -> mosek.rescode:
    try:
        return task.optimize()
    except mosek.Error as error:
        if int(error.errno) not in _LICENCE_CODES:
            raise
        is_absent = error.errno == mosek.rescode.err_missing_license_file
        raise SolverUnavailableError(str(error), is_absent, error.errno in _PASSING) from error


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
    task.putdouparam(mosek.dparam.basis_tol_x, TOLERANCE)
    task.putdouparam(mosek.dparam.basis_tol_s, TOLERANCE)
