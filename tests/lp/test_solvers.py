"""MOSEK's side, on the real library. Without a licence ``optimize`` and its status are replaced."""

import math
import sys

import highspy
import numpy as np
import pytest

from captum_mip import MaximalInvariantPerturbation
from captum_mip import _lp as lp
from captum_mip._lp import highs, solvers
from tests.lp.test_solve import random_problem

mosek = pytest.importorskip("mosek")
PROBLEMS = [(6, 40, math.inf), (6, 40, 0.5), (30, 1500, 0.5)]


def is_licensed():
    try:
        lp.Solver("mosek").check()
    except RuntimeError:
        return False
    return True


@pytest.fixture(autouse=True)
def forget_failures(monkeypatch):
    monkeypatch.setattr(solvers, "_mosek_failed", False)


@pytest.fixture
def reports(monkeypatch, tmp_path):
    """HiGHS solves the file that MOSEK writes; MOSEK then judges that solution."""
    found = []

    def optimize(task):
        task.writedata(str(tmp_path / "task.mps"))
        other = highspy.Highs()
        other.setOptionValue("output_flag", False)
        other.readModel(str(tmp_path / "task.mps"))
        other.run()
        solution, basic = other.getSolution(), mosek.soltype.bas
        duals, costs = np.array(solution.row_dual), np.array(solution.col_dual)
        keys = {"kBasic": mosek.stakey.bas, "kLower": mosek.stakey.low, "kUpper": mosek.stakey.upr}
        task.putsolution(
            basic,
            [keys[status.name] for status in other.getBasis().row_status],
            [keys[status.name] for status in other.getBasis().col_status],
            None,
            solution.row_value,
            solution.col_value,
            duals,
            np.zeros_like(duals),
            -duals,
            costs.clip(max=0),
            -costs.clip(min=0),
            None,
        )
        task.updatesolutioninfo(basic)
        found.append((task.getsolutioninfo(basic), other.getObjectiveValue()))

    def status(task, basic):
        """MOSEK gives a solution that was put in no status, so derive it from MOSEK's report."""
        info = task.getsolutioninfo(basic)
        primal, dual, violations = info[0], info[6], (*info[1:6], *info[7:])
        is_optimal = primal == pytest.approx(dual, rel=1e-7) and max(violations) < 1e-6
        return mosek.solsta.optimal if is_optimal else mosek.solsta.unknown

    monkeypatch.setattr(mosek.Task, "optimize", optimize)
    monkeypatch.setattr(mosek.Task, "getsolsta", status)
    return found


@pytest.mark.parametrize("shape", PROBLEMS)
def test_mosek_reports_the_solution_of_our_task_as_feasible(reports, shape):
    problem = random_problem(*shape)
    found, expected = lp.solve(problem, lp.Solver("mosek")), lp.solve(problem, highs.solve)
    assert found.objective == pytest.approx(expected.objective, rel=1e-7)
    np.testing.assert_array_equal(found.prices > 0, expected.prices > 0)
    assert reports
    for info, objective in reports:
        primal, row_violation, bound_violation = info[:3]
        assert primal == pytest.approx(objective, rel=1e-7)
        assert max(row_violation, bound_violation) < 1e-7


@pytest.mark.skipif(not is_licensed(), reason="needs a MOSEK licence")
@pytest.mark.parametrize("shape", PROBLEMS)
def test_moseks_own_solve_agrees_with_highs(shape):
    problem = random_problem(*shape)
    expected = lp.solve(problem, highs.solve).objective
    assert lp.solve(problem, lp.Solver("mosek")).objective == pytest.approx(expected, rel=1e-7)


@pytest.mark.skipif(is_licensed(), reason="needs a machine without a MOSEK licence")
def test_without_a_licence_auto_falls_back_and_mosek_says_why(wine):
    model, x = wine
    assert MaximalInvariantPerturbation(model).explain(x[:2]).solver == "highs"
    with pytest.raises(RuntimeError, match="licence.*solver='highs'"):
        MaximalInvariantPerturbation(model, "mosek").attribute(x[:2])


def failing(monkeypatch, code):
    calls = []

    def optimize(task):
        calls.append(code)
        raise mosek.Error(code, "made to fail")

    monkeypatch.setattr(mosek.Task, "optimize", optimize)
    return calls


def test_a_licence_that_ends_midway_is_paid_for_once(monkeypatch, reports):
    solver, problem = lp.Solver("auto"), random_problem(3, 10, 1.0)
    expected = lp.solve(problem, solver).objective
    assert solver.name == "mosek"
    calls = failing(monkeypatch, mosek.rescode.err_license_expired)
    with pytest.warns(UserWarning, match="rest of the process"):
        for each in (solver, solver, None):
            assert lp.solve(problem, each or lp.Solver("auto")).objective == pytest.approx(expected)
    assert (len(calls), solver.name) == (1, "highs")


def test_a_busy_licence_is_reported_and_tried_again_by_the_next_call(monkeypatch):
    calls, problem = failing(monkeypatch, mosek.rescode.err_license_max), random_problem(3, 10, 1.0)
    for solver in (lp.Solver("auto"), lp.Solver("auto")):
        with pytest.warns(UserWarning, match="HiGHS runs for this call"):
            lp.solve(problem, solver)
        lp.solve(problem, solver)
    assert len(calls) == 2


def test_a_stalled_simplex_is_retried_and_its_code_reported(monkeypatch):
    tried = []

    def optimize(task):
        tried.append(task.getintparam(mosek.iparam.optimizer))
        tolerances = mosek.dparam.basis_tol_x, mosek.dparam.basis_tol_s
        assert [task.getdouparam(name) for name in tolerances] == [1e-9, 1e-9]
        return mosek.rescode.trm_stall

    monkeypatch.setattr(mosek.Task, "optimize", optimize)
    with pytest.raises(RuntimeError, match="trm_stall"):
        lp.solve(random_problem(3, 10, 1.0), lp.Solver("auto"))
    assert len(set(tried)) == 3


def test_a_huge_penalty_is_the_hard_lp(reports):
    found, hard = (lp.solve(random_problem(3, 10, p), lp.Solver("mosek")) for p in (1e20, math.inf))
    assert found.objective == pytest.approx(hard.objective)


def test_other_mosek_errors_surface(monkeypatch):
    failing(monkeypatch, mosek.rescode.err_space)
    with pytest.raises(mosek.Error):
        lp.solve(random_problem(3, 10, 1.0), lp.Solver("auto"))


def test_auto_falls_back_without_the_package(monkeypatch, wine):
    monkeypatch.setitem(sys.modules, "mosek", None)
    monkeypatch.delitem(sys.modules, "captum_mip._lp.mosek", raising=False)
    assert MaximalInvariantPerturbation(wine[0]).explain(wine[1][:1]).solver == "highs"
