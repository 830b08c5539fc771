"""Which solver runs: MOSEK where it can, HiGHS otherwise."""

from importlib import import_module
from typing import Literal, get_args

import numpy as np

from captum_mip._lp.problem import Program, SolverUnavailableError, Vertex

SolverName = Literal["auto", "mosek", "highs"]

# Remembered for the process, so that "auto" pays for a failed licence check once.
_mosek_failed = False


class Solver:
    """A backend chosen by name. It holds no solver object, so it can be pickled."""

    def __init__(self, choice: SolverName) -> None:
        if not isinstance(choice, str) or choice not in get_args(SolverName):
            raise ValueError(f"solver must be 'auto', 'mosek' or 'highs'; found {choice!r}.")
        self.choice = choice

    @property
    def name(self) -> str:
        """The solver that the next solve will try, which is the one that ran last."""
        if self.choice == "auto":
            return "highs" if _mosek_failed else "mosek"
        return self.choice

    def check(self) -> None:
        """Fail before the model runs, and also where no LP is solved, if MOSEK must but cannot."""
        if self.choice == "mosek":
            self(Program(np.ones(1), np.ones((1, 1)), np.ones(1), np.ones(1)))

    def __call__(self, program: Program) -> Vertex:
        global _mosek_failed
        if self.name == "mosek":
            try:
                return _run("mosek", program)
            except (ImportError, SolverUnavailableError) as error:
                if self.choice == "mosek":
                    raise SolverUnavailableError(
                        f"solver='mosek' cannot run: {error} MOSEK needs the mosek package and a "
                        "licence (free for academic use: https://www.mosek.com/license/request/) "
                        "in ~/mosek/mosek.lic. solver='highs' needs neither."
                    ) from error
                _mosek_failed = True
        return _run("highs", program)


def _run(name: str, program: Program) -> Vertex:
    vertex: Vertex = import_module(f"captum_mip._lp.{name}").solve(program)
    return vertex
