"""The default map: where it heads, and what its scores say."""

import math

import highspy
import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients, NoiseTunnel, Saliency
from captum.metrics import sensitivity_max

from captum_mip import MaximalInvariantPerturbation as MIP
from captum_mip import _lp as lp
from captum_mip import patch_mask
from captum_mip._maps.prices import binding, freedom
from captum_mip._maps.smoothing import smoothed
from captum_mip._region import Groups, Region
from captum_mip.metrics import masking_curve
from tests.helpers import Recorder, assert_same_map, attribute, explain, seeded

WEIGHTS = torch.tensor([2.0, -3.0, 0.5, 0.0, 1.0])
X = torch.tensor([[1.0, 1.0, 3.0, 1.0, 0.25], [2.0, -1.0, 1.0, 5.0, 0.0]])


def linear(z):
    return torch.stack([z.flatten(1) @ WEIGHTS + 9, 0 * z.flatten(1)[:, 0]], dim=1)


@pytest.mark.parametrize(
    "baselines, mean",
    [
        (0.5, 0.5),
        (np.float64(0.5), 0.5),
        (torch.arange(5), torch.arange(5)),
        ((torch.arange(5.0)[None],), torch.arange(5)),
        (X.flip(0), X.flip(0)),
        (seeded(7, 5), seeded(7, 5).mean(dim=0)),
        (seeded(300, 5), seeded(300, 5).mean(dim=0)),
        (lambda: torch.ones(1, 5), 1),
        (lambda inputs: inputs / 2, X / 2),
    ],
)
def test_signed_scores_of_a_linear_model_are_its_terms_against_the_baseline(baselines, mean):
    terms = WEIGHTS * (X - mean)
    found = attribute(linear, X, baselines=baselines, signed=True)
    assert_same_map(found, terms / terms.abs().amax(dim=1, keepdim=True))
    support = terms.clamp_min(0)
    expected = support / support.amax(dim=1, keepdim=True)
    assert_same_map(attribute(linear, X, baselines=baselines), expected, 0.1)


def test_each_input_has_its_own_baseline():
    def model(a, b):
        return linear(torch.cat([a, b], dim=1))

    found = attribute(model, X.split(3, dim=1), baselines=(1.0, seeded(3, 2)))
    joined = torch.cat([torch.ones(3, 3), seeded(3, 2)], dim=1)
    assert_same_map(torch.cat(found, dim=1), attribute(linear, X, baselines=joined))


def test_with_baselines_scale_only_freezes_and_delta_does_nothing(wine):
    model, x = wine[0], wine[1][:3]
    scale = seeded(13).exp()
    plain = attribute(model, x, baselines=1.0)
    assert torch.equal(attribute(model, x, baselines=1.0, scale=scale, delta=7.0), plain)
    recorder = Recorder(model)
    frozen = attribute(recorder, x[:1], baselines=9.0, scale=scale * (scale > 1), bounds=(-5, 4))
    assert torch.equal(frozen[0] == 0, scale <= 1)
    assert (recorder.points == x[0])[:, scale <= 1].all() and recorder.points.max() <= 4


def test_ranges_ignore_baselines(wine):
    model, x = wine[0], wine[1][:2]
    assert torch.equal(explain(model, x, baselines=3.0).lower, explain(model, x).lower)


def test_saturation_does_not_rule_the_mean_over_examples():
    x = torch.tensor([[0.1, 0.2], [0.2, 0.1], [8, 5]])
    scores = MIP(lambda z: z.tanh().sum(1) + z[:, 0].tanh(), threshold=0).attribute(x)
    assert scores.min() >= 0 and scores.amax(dim=1).tolist() == [1, 1, 1]
    assert scores.mean(dim=0)[0] > scores.mean(dim=0)[1]


def test_the_units_of_a_column_do_not_matter(table):
    model, x = table
    units = (4 * seeded(x.shape[1])).exp()
    assert_same_map(attribute(lambda z: model(z / units), x * units), attribute(model, x))


@pytest.mark.parametrize("scale", [[1, 1], [1, 1.0001]])
def test_with_scale_an_offset_does_not_matter(scale):
    def model(z):
        return (z[:, 0] - 0.5).tanh() + 0.1 * z[:, 1] + 1

    offset = torch.tensor([[2020.0, 5.0]]).double()
    near = explain(model, torch.zeros(1, 2).double(), 1, scale=1)
    far = explain(lambda z: model(z - offset), offset, 1, scale=scale)
    assert_same_map(far.attributions, near.attributions)
    assert_same_map(far.lower - offset, near.lower, 0.01)


def test_delta_sets_how_far_the_map_looks():
    def model(z):
        return 9 - 10 * (z[:, 0].abs() - 1).relu() + 0.1 * z[:, 1]

    near, far = (attribute(model, torch.zeros(1, 2), 1, delta=delta)[0] for delta in (0.5, 3.0))
    assert near[0] == 0 < near[1] and far[0] > far[1]


@pytest.mark.parametrize("shape, still", [((5,), 0.0), ((1, 5), 0.7), ((1, 1, 5), 0.7)])
def test_an_example_that_equals_its_fills_gets_the_region_around_it(shape, still):
    x = torch.stack([torch.full((5,), still), X[0]]).view(2, *shape)
    scores = attribute(linear, x).flatten(1)
    assert_same_map(scores[0], WEIGHTS.abs() / 3)
    assert_same_map(scores[1], attribute(linear, x[1:]).flatten())


def test_a_regression_is_ranked_by_the_size_of_its_terms():
    scores = attribute(lambda z: z @ WEIGHTS, X)
    terms = (WEIGHTS * X).abs()
    assert_same_map(scores, terms / terms.amax(dim=1, keepdim=True), 0.03)


def test_a_target_that_is_behind_ranks_what_supports_it():
    with pytest.warns(UserWarning, match="not the predicted class"):
        assert attribute(linear, X[:1], 1).argmax() == 1


@pytest.mark.parametrize("n_samples", [None, 0, 1, 4, 40])
@pytest.mark.parametrize("n_classes", [2, 3, 4, 21, 300])
@pytest.mark.parametrize("shape", [(6,), (1, 2, 3)])
def test_n_samples_is_the_number_of_gradients(n_samples, n_classes, shape):
    recorder = Recorder(lambda z: z.flatten(1) @ seeded(6, n_classes))
    assert attribute(recorder, seeded(1, *shape, seed=1), n_samples=n_samples).max() == 1
    assert recorder.gradients == {None: 16 if len(shape) == 1 else 14, 0: 1}.get(
        n_samples, n_samples
    )


def test_the_path_on_an_image_runs_in_the_solver_with_its_rows_apart(cnn, monkeypatch):
    rows, run = [], highspy.Highs.run
    monkeypatch.setattr(highspy.Highs, "run", lambda h: rows.append(h.getNumRow()) or run(h))
    MIP(cnn[0], "highs").attribute(cnn[1][:1])
    assert len(rows) >= 4 and max(rows) == 6


@pytest.mark.parametrize("share", [0.25, 0.5, 0.75])
def test_the_closed_form_for_one_row_is_the_solvers_box(share):
    row = seeded(1, 41).double().exp()
    free = freedom(row, torch.full((1, 1), share).double(), 0.1)
    limit = row[free > 0.501].sum()[None]
    problem = lp.Problem(row.numpy(), limit.numpy(), 1.0, math.inf)
    np.testing.assert_allclose(
        lp.solve(problem, lp.Solver("highs")).widths, free[0] > 0.501, atol=1e-7
    )


def test_with_its_baseline_as_fill_it_is_level_with_integrated_gradients(digits):
    model, x = digits
    integrated = IntegratedGradients(model).attribute(x[:100], target=model(x[:100]).argmax(dim=1))
    ours, theirs = (
        masking_curve(model, x[:100], scores, fill=0).float().mean()
        for scores in (attribute(model, x[:100], baselines=0), integrated)
    )
    assert ours <= theirs + 0.005


def test_it_is_less_sensitive_than_smoothgrad(digits):
    model, x = digits[0], digits[1][:50].requires_grad_()
    target = model(x).argmax(dim=1)
    torch.manual_seed(0)
    tunnel = NoiseTunnel(Saliency(model)).attribute
    theirs = sensitivity_max(tunnel, x, target=target, nt_samples=16, stdevs=0.5)
    assert sensitivity_max(MIP(model).attribute, x, target=target).mean() < theirs.mean()


def test_an_image_keeps_the_properties_of_a_table(cnn):
    model, x = cnn[0], cnn[1][:3]
    mask = patch_mask(x, 2)
    expected = attribute(model, x, None, mask)
    assert_same_map(attribute(model, x[1:2], None, mask), expected[1:2])
    assert_same_map(attribute(lambda z: model(z / 255), x * 255, None, mask), expected)
    assert_same_map(attribute(lambda z: 1e3 * model(z).flip(1), x, None, 99 - mask), expected)
    last = attribute(lambda z: model(z.movedim(-1, 1)), x.movedim(1, -1), None, mask.movedim(1, -1))
    assert_same_map(last.movedim(-1, 1), expected)


def test_pixels_that_a_model_does_not_use_score_zero_without_a_mask():
    x = seeded(1, 3, 56, 56)
    scores = attribute(lambda z: (5 * z[:, :2, 9:30, 9:30]).sin().mean(dim=(2, 3)), x)
    assert scores[:, :2, 9:30, 9:30].min() > 0 and scores.count_nonzero() == 2 * 21**2


def test_a_free_patch_stops_short_of_its_end():
    x, slopes = torch.zeros(1, 1, 56, 56), torch.arange(56)
    x[..., ::2, :] = 0.01
    model = Recorder(
        lambda z: torch.tensor([1, 0]) * (1e9 - z @ slopes.float()).sum((1, 2))[:, None]
    )
    attribute(model, x, 0, patch_mask(x), 4, baselines=50.0)
    moves = (model.batches[-1][-1] - x)[0, 0]
    assert moves[:, -4:].mean() < 5 and 30 < moves[:, :4].mean() < 45


@pytest.mark.parametrize("channels", [0, -1])
def test_a_gradients_size_counts_where_the_neighbourhood_supports_the_class(channels):
    signed = torch.ones(3, 28, 56)
    signed[..., 28:] = -1
    signed[:, 12:16, 4:8] = -1  # One patch that is against the class, among others that are for it.
    image = signed.movedim(0, channels)
    x = image.reshape(1, -1)
    region = Region(torch.arange(1), x, Groups(None, x.numel()), (image.shape,))
    size = smoothed(region, x[None], torch.ones_like(x)[None])[1]
    size = size.view(image.shape).movedim(channels, 0)
    assert size[..., :16].min() > 2 * size[..., 40:].max() > 0


@pytest.mark.parametrize("columns", [5, 60, 64, 65, 150, 1000])
def test_a_steps_duals_do_not_depend_on_padding_or_on_the_other_examples(columns):
    units = 1e4 ** torch.arange(-5, 6).double()[:, None]
    rows = seeded(6, 11, columns).double().exp() * units
    limits, solver = 0.3 * rows.sum(dim=2), lp.Solver("highs")
    together = binding(torch.nn.functional.pad(rows, (0, 70)), limits, solver)
    alone = [binding(rows[:, [i]], limits[:, [i]], solver) for i in range(11)]
    torch.testing.assert_close(together, torch.cat(alone, dim=1))
    torch.testing.assert_close(together.sum(dim=0), torch.ones(11).double())


@pytest.mark.parametrize("columns", [40, 65, 1000])
def test_the_row_that_binds_in_the_whole_lp_binds_in_the_bundled_one(columns):
    rows = seeded(3, 1, columns).double().exp()
    limits, solver = rows.sum(dim=2) * torch.tensor([[0.9], [0.1], [0.8]]), lp.Solver("highs")
    whole = lp.solve(lp.Problem(rows[:, 0].numpy(), limits[:, 0].numpy(), 1.0, math.inf), solver)
    assert (whole.prices > 0).tolist() == [False, True, False]
    assert binding(rows, limits, solver).flatten().tolist() == [0, 1, 0]
