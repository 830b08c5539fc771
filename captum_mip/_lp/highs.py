"""The HiGHS adapter."""

import highspy
import numpy as np

from captum_mip._lp.problem import TOLERANCE, Program, Vertex

_OPTIONS: dict[str, bool | str | float] = {
    "output_flag": False,
    "presolve": "off",  # On a few dense rows it costs more than the solve.
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": TOLERANCE,
    "dual_feasibility_tolerance": TOLERANCE,
}


# Rows that span many decades can stall the plain simplex. These changes then get through.
_ATTEMPTS: tuple[dict[str, str], ...] = ({}, {"presolve": "on"}, {"solver": "ipm"})


def solve(program: Program) -> Vertex:
    """Solve by the dual simplex."""
    for changes in _ATTEMPTS:
        highs = highspy.Highs()
        for name, value in {**_OPTIONS, **changes}.items():
            _check(highs.setOptionValue(name, value), f"set {name}")
        _load(highs, program)
        failed = highs.run() == highspy.HighsStatus.kError
        if not failed and highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            solution = highs.getSolution()
            return Vertex(np.array(solution.col_value), np.array(solution.row_dual))
    raise RuntimeError(
        f"HiGHS ended with status {highs.getModelStatus().name}. If the features differ widely "
        "in units, give scale."
    )


def _load(highs: highspy.Highs, program: Program) -> None:
    n_rows, n_columns = program.matrix.shape
    starts, columns, values = program.sparse_rows()
    status = highs.passModel(
        n_columns,
        n_rows,
        len(values),
        int(highspy.MatrixFormat.kRowwise),
        int(highspy.ObjSense.kMaximize),
        0.0,
        program.gains,
        np.zeros(n_columns),
        program.upper,
        np.full(n_rows, -np.inf),
        program.limits,
        starts,
        columns,
        values,
        np.zeros(n_columns, dtype=np.int32),
    )
    _check(status, "read the problem")


def _check(status: highspy.HighsStatus, action: str) -> None:
    if status == highspy.HighsStatus.kError:
        raise RuntimeError(f"HiGHS could not {action}.")
