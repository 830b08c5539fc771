"""The linear program and its solvers: NumPy in, NumPy out."""

from captum_mip._lp.problem import Problem, Solution
from captum_mip._lp.several import dual_shares
from captum_mip._lp.solve import solve
from captum_mip._lp.solvers import Solver, SolverName
from captum_mip._lp.volume import largest_volume

__all__ = ["Problem", "Solution", "Solver", "SolverName", "dual_shares", "largest_volume", "solve"]
