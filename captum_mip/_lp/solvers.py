"""Which solver runs: MOSEK where it can, HiGHS otherwise."""

from importlib import import_module
from typing import Literal, get_args

import numpy as np

from captum_mip._lp.problem import Program, SolverUnavailableError, Vertex
from captum_mip._warn import warn

SolverName = Literal["auto", "mosek", "highs"]

# Remembered for the process, so that "auto" pays for a lasting failure once.
_mosek_failed = False


class Solver:
    """The backend of one call. ``name`` is the solver that ran last, or that will be tried."""

    def __init__(self, choice: SolverName) -> None:
        if not isinstance(choice, str) or choice not in get_args(SolverName):
            raise ValueError(f"solver must be 'auto', 'mosek' or 'highs'; found {choice!r}.")
        self.choice, self._has_run = choice, False
        self.name = (
            "highs" if choice == "highs" or (choice == "auto" and _mosek_failed) else "mosek"
        )

    def check(self) -> None:
        """Fail before the model runs, and also where no LP is solved, if MOSEK must but cannot."""
        if self.choice == "mosek":
            self.settled()

    def settled(self) -> str:
        """The solver's name, which is only known once it has been tried."""
        if self.name == "mosek" and not self._has_run:
            self(Program(np.ones(1), np.ones((1, 1)), np.ones(1), np.ones(1)))
        return self.name

    def __call__(self, program: Program) -> Vertex:
        self._has_run = True
        if self.name == "mosek":
            try:
                return _run("mosek", program)
            except ImportError as error:
                self._give_up(SolverUnavailableError(str(error), is_absent=True))
            except SolverUnavailableError as error:
                self._give_up(error)
        return _run("highs", program)

    def _give_up(self, error: SolverUnavailableError) -> None:
        global _mosek_failed
        if self.choice == "mosek":
            raise SolverUnavailableError(
                f"solver='mosek' cannot run: {error} MOSEK needs the mosek package and a licence "
                "(free for academic use: https://www.mosek.com/license/request/) in "
                "~/mosek/mosek.lic or MOSEKLM_LICENSE_FILE. solver='highs' needs neither."
            ) from error
        self.name, _mosek_failed = "highs", not error.may_pass
        if not error.is_absent:
            span = "this call" if error.may_pass else "the rest of the process"
            warn(f"MOSEK's licence failed, so HiGHS runs for {span}: {error}")


def _run(name: str, program: Program) -> Vertex:
    vertex: Vertex = import_module(f"captum_mip._lp.{name}").solve(program)
    return vertex
