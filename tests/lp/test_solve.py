import math

import numpy as np
import pytest
from scipy.optimize import minimize

from captum_mip import _lp as lp
from captum_mip._lp import highs, reduce


def random_problem(n_rows, n_columns, penalty, seed=0, size=1.0):
    rng = np.random.default_rng(seed)
    rows = rng.lognormal(size=n_columns) * rng.lognormal(size=(n_rows, n_columns))
    rows *= rng.random((n_rows, n_columns)) < 0.5
    limits = 0.01 * rows.sum(axis=1) * rng.uniform(0.5, 1.5, n_rows)
    return lp.Problem(size * rows, size * limits, 0.1, penalty / size)


@pytest.mark.parametrize("shape", [(1, 3000), (5, 3000), (150, 40), (60, 1500)])
@pytest.mark.parametrize("penalty", [math.inf, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_the_reduced_solve_equals_the_plain_one(monkeypatch, shape, penalty, seed):
    problem = random_problem(*shape, penalty, seed)
    reduced = lp.solve(problem, highs.solve)
    monkeypatch.setattr(reduce, "PLAIN_COLUMNS", math.inf)
    monkeypatch.setattr(reduce, "NEW_ROWS", math.inf)
    plain = lp.solve(problem, highs.solve)
    assert reduced.objective == pytest.approx(plain.objective, rel=1e-8)
    np.testing.assert_allclose(reduced.widths, plain.widths, atol=1e-6)
    assert (problem.rows @ reduced.widths - reduced.slack <= problem.limits + 1e-6).all()


def test_a_photos_columns_reach_the_solver_merged():
    widths = []

    def backend(program):
        widths.append(len(program.gains))
        return highs.solve(program)

    lp.solve(random_problem(4, 301_056, math.inf), backend)
    assert max(widths) < 5000


@pytest.mark.parametrize("size", [1e-14, 1e12])
@pytest.mark.parametrize("penalty", [math.inf, 0.5])
def test_the_size_of_the_gradients_does_not_matter(size, penalty):
    expected = lp.solve(random_problem(4, 50, penalty), highs.solve)
    found = lp.solve(random_problem(4, 50, penalty, size=size), highs.solve)
    np.testing.assert_allclose(found.widths, expected.widths, atol=1e-8)


@pytest.mark.parametrize("penalty, objective", [(1e-30, 4.0), (1e30, 2.0)])
def test_extreme_penalties_free_everything_or_give_the_hard_box(penalty, objective):
    problem = lp.Problem(np.array([[1.0, 3.0]]), np.array([2.0]), 2.0, penalty)
    assert lp.solve(problem, highs.solve).objective == pytest.approx(objective)


def test_nan_never_reaches_a_solver():
    with pytest.raises(ValueError, match="finite"):
        lp.solve(lp.Problem(np.array([[np.nan]]), np.ones(1), 1.0, 1.0), highs.solve)


def test_rows_that_span_many_decades_are_solved():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        rows = 10 ** (2 * rng.normal(size=(9, 1)) + 2 * rng.normal(size=60)) * rng.random((9, 60))
        limits = rows.sum(axis=1) * 10 ** rng.uniform(-6, -1, 9)
        widths = lp.solve(lp.Problem(rows, limits, 1.0, math.inf), highs.solve).widths
        assert (rows @ widths <= limits + 1e-8 * rows.max(axis=1)).all()


@pytest.mark.parametrize("shape", [(1, 5), (6, 40), (12, 3000)])
def test_the_volume_is_within_a_percent_a_side_of_its_dual_bound(shape):
    problem = random_problem(*shape, math.inf)
    rows, limits, caps = problem.rows, problem.limits, np.full(shape[1], 0.1)
    widths = lp.largest_volume(rows, limits, caps, highs.solve)

    def dual(logs):
        prices = np.exp(logs) / limits
        best = np.minimum(caps, 1 / np.maximum(prices @ rows, 1e-30))
        return np.log(best).sum() + prices @ (limits - rows @ best)

    bound = minimize(dual, np.zeros(shape[0]), method="L-BFGS-B").fun
    assert (rows @ widths <= limits * (1 + 1e-9)).all() and (widths <= caps).all()
    assert np.log(widths).sum() >= bound - 0.01 * shape[1]
