"""The linear program and its solvers: NumPy in, NumPy out."""

from captum_mip._lp.problem import Problem, Solution
from captum_mip._lp.solve import solve
from captum_mip._lp.solvers import Solver, SolverName

__all__ = ["Problem", "Solution", "Solver", "SolverName", "solve"]
