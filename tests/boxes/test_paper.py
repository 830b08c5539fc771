"""The package against a literal, dense transcription of the paper."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from captum_mip import patch_mask
from tests.helpers import Recorder, assert_same_map, attribute, explain, seeded


def paper_lp(model, x, points, groups, delta, penalty, average=False):
    """Equations (3.5) to (3.9), one constraint at a time. Returns the objective and u + v."""
    model, x = copy.deepcopy(model).double(), x.double()
    c = int(model(x).argmax())
    ids = groups.flatten().unique()
    members = (groups.flatten()[None] == ids[:, None]).double()
    jacobians = [torch.autograd.functional.jacobian(model, z[None].double())[0] for z in points]
    if average:
        points, jacobians = x, [torch.stack(jacobians).mean(dim=0)]
    rows, limits = [], []
    for z, jacobian in zip(points.double(), jacobians, strict=True):
        f = model(z[None])[0].detach()
        for j in set(range(len(f))) - {c}:
            h = (jacobian[j] - jacobian[c]).flatten()
            rows.append([*members @ (-h).relu(), *members @ h.relu(), -1])
            limits.append(f[c] - f[j] + h @ (z - x[0]).flatten())
    hard = math.isinf(penalty)
    cost = [-1] * (2 * len(ids)) + [0 if hard else penalty]
    bounds = [(0, delta)] * (2 * len(ids)) + [(0, 0 if hard else None)]
    solution = linprog(cost, np.array(rows), np.array(limits), bounds=bounds)
    return -solution.fun, solution.x[:-1].reshape(2, -1).sum(axis=0)


@pytest.mark.parametrize("name", ["cancer", "wine", "digits", "many_classes", "cnn"])
@pytest.mark.parametrize("penalty", [math.inf, 2.0], ids=["hard", "soft"])
@pytest.mark.parametrize("shared", [False, True], ids=["single", "shared"])
@pytest.mark.parametrize("smoothing, n_samples", [("each", 0), ("each", 3), ("mean", 3)])
def test_the_objective_is_the_papers(request, name, penalty, shared, smoothing, n_samples):
    model, x = request.getfixturevalue(name)
    x, recorder = x[1:2], Recorder(model)
    groups = torch.arange(x.numel()).view_as(x) // (3 if shared else 1)
    result = explain(
        recorder,
        x,
        feature_mask=groups if shared else None,
        n_samples=n_samples,
        delta=1.0,
        penalty=penalty,
        noise_std=0.05,
        smoothing=smoothing,
        max_rivals=None,
    )
    assert len(recorder.points) == n_samples + 1
    objective, _ = paper_lp(model, x, recorder.points, groups, 1.0, penalty, smoothing == "mean")
    assert float(result.objective) == pytest.approx(objective, abs=1e-5)
    assert result.exact.all()


def test_the_score_is_two_delta_less_the_widths(cnn):
    model, x = cnn[0], cnn[1][:1]
    mask = patch_mask(x, 2)
    options = {"delta": 0.5, "penalty": 1.0, "n_samples": 0}
    result = explain(model, x, None, mask, **options)
    _, widths = paper_lp(model, x, x, mask, 0.5, 1.0)
    assert_same_map(result.attributions, 1.0 - torch.tensor(widths).float()[mask], 1e-4)
    assert_same_map(result.attributions, 1.0 - (result.upper - result.lower), 1e-5)
    signed = attribute(model, x, None, mask, signed=True, **options)
    assert_same_map(signed, (result.upper - x) - (x - result.lower), 1e-5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_classes", [2, 4, 12])
def test_no_corner_of_a_linear_models_box_changes_the_class(seed, n_classes):
    weights, x = seeded(8, n_classes, seed=seed).double(), seeded(1, 8, seed=seed + 9).double()
    result = explain(lambda z: z @ weights, x, delta=2.0, refine=False)
    sides = torch.tensor(list(itertools.product([False, True], repeat=8)))
    logits = torch.where(sides, result.upper, result.lower) @ weights
    margins = logits[:, result.target] - logits
    margins[:, result.target] = math.inf
    assert float(margins.min()) == pytest.approx(0, abs=1e-7)
    tight = (margins.amin(dim=0) < 1e-7).nonzero().flatten().tolist()
    assert result.rivals[0] and set(result.rivals[0]) <= set(tight)


def test_a_target_that_is_behind_gets_the_least_slack_and_a_warning(digits):
    model, x = digits[0], digits[1][:1]
    logits = model(x)[0].detach()
    with pytest.warns(UserWarning, match="target is not the predicted class"):
        result = explain(model, x, logits.argmin())
    assert float(result.slack) == pytest.approx(float(logits.max() - logits.min()), rel=1e-5)
    assert result.attributions.unique().numel() > 10


def test_an_infeasible_copy_warns_only_if_the_hard_lp_was_asked_for(recwarn):
    def wavy(z):
        return torch.cos(4 * z).sum(dim=1) - 1.9

    x, options = torch.full((1, 2), 1e-4), {"smoothing": "each", "noise_std": 1.0, "refine": False}
    assert explain(wavy, x, 1, **options).slack > 0
    assert not recwarn.list
    with pytest.warns(UserWarning, match="least slack"):
        explain(wavy, x, 1, penalty=math.inf, **options)


def test_the_search_finds_a_far_rival_that_binds():
    weights = 0.1 * seeded(30, 300)
    weights[:, 0] = 1.0
    weights[:, 299] = -3.0
    bias = torch.linspace(0, -5, 300)
    options = {"delta": 0.5, "penalty": 0.3, "n_samples": 0}
    x = torch.full((1, 30), 0.1)
    searched = explain(lambda z: z @ weights + bias, x, max_rivals=16, **options)
    full = explain(lambda z: z @ weights + bias, x, max_rivals=None, **options)
    assert 299 in searched.rivals[0]
    assert searched.objective == pytest.approx(full.objective, rel=1e-5)
    assert full.exact.all() and not searched.exact.any()


@pytest.mark.parametrize("budget", [1, 2, 5, 12, 33, 120])
@pytest.mark.parametrize("options", [{}, {"smoothing": "each", "penalty": 1.0}, {"n_samples": 0}])
def test_max_rivals_caps_the_gradients(many_classes, budget, options):
    recorder = Recorder(many_classes[0])
    explain(recorder, many_classes[1][:1], max_rivals=budget, refine=False, **options)
    assert 0 < recorder.gradients <= budget
