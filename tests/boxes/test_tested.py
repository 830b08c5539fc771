import math

import pytest
import torch

from captum_mip import LayerMaximalInvariantPerturbation, MaximalInvariantPerturbation, patch_mask
from tests.breaking import breaks
from tests.helpers import Recorder, assert_same_map, explain, seeded


def test_a_separate_search_breaks_linearised_boxes_and_no_refined_one(table):
    model, x = table
    plain, refined = (explain(model, x, delta=1.5, refine=refine) for refine in (False, "tested"))
    assert breaks(model, x, plain.lower, plain.upper).any()
    assert not breaks(model, x, refined.lower, refined.upper).any()
    assert torch.equal(plain.attributions, refined.attributions)
    assert refined.refined and not plain.refined and plain.counterexample is None


def test_a_tested_box_is_wider_than_a_proved_one_and_has_no_side_of_zero(wine):
    model, x = wine[0], wine[1][:4]
    tested, proved = (explain(model, x, delta=1.5, refine=refine) for refine in ("tested", True))
    volumes = [torch.cat([x - box.lower, box.upper - x]).log().mean() for box in (tested, proved)]
    assert volumes[0] > volumes[1] > -math.inf


def test_the_counterexample_has_its_class_and_lies_outside_the_box(digits):
    model, x = digits[0], digits[1][:3]
    found = explain(model, x, delta=1.5, refine="tested")
    assert torch.equal(model(found.counterexample).argmax(dim=1), found.counterexample_class)
    assert (found.counterexample_class != found.target).all()
    assert (
        (found.counterexample.clamp(found.lower, found.upper) != found.counterexample).any(1).all()
    )


def test_a_box_that_holds_at_once_has_no_counterexample(wine):
    found = explain(wine[0], wine[1][:1], delta=1e-3, refine="tested")
    torch.testing.assert_close(found.upper - found.lower, torch.full((1, 13), 2e-3))
    assert found.counterexample.isnan().all() and found.counterexample_class.tolist() == [-1]


@pytest.mark.parametrize("refine", [None, "tested"])
def test_a_batch_is_refined_as_its_examples_are(wine, refine):
    model, x = wine[0], wine[1][:2]
    batch, single = (explain(model, rows, delta=1.5, refine=refine) for rows in (x, x[1:]))
    assert float(batch.objective[1]) == pytest.approx(float(single.objective), rel=0.02)


def test_masks_scales_bounds_and_tuples_are_respected(cnn):
    model, x = cnn[0], cnn[1][:2]
    scale = torch.ones(1, 1, 8, 8)
    scale[..., 0] = 0
    found = explain(
        lambda *halves: model(torch.cat(halves, dim=2)),
        x.chunk(2, dim=2),
        feature_mask=patch_mask(x, 2).chunk(2, dim=2),
        scale=scale.chunk(2, dim=2),
        bounds=(0, 1),
        refine="tested",
    )
    lower, upper, other = (
        torch.cat(t, dim=2) for t in (found.lower, found.upper, found.counterexample)
    )
    assert min(lower.min(), other.min()) >= 0 and max(upper.max(), other.max()) <= 1
    assert torch.equal(lower[..., 0], upper[..., 0]) and (upper > lower).any()
    assert not breaks(model, x, lower, upper).any()


@pytest.mark.parametrize("output", [{"tolerance": 0.5}, {"threshold": 0.5}])
def test_a_value_stays_in_range_where_the_gradient_says_nothing(output):
    def bowl(z):
        return z.square().sum(dim=1)

    mip = MaximalInvariantPerturbation(bowl, **output)
    found = mip.explain(torch.zeros(1, 3), n_samples=0, delta=2.0, refine="tested")
    assert 0.4 < bowl(found.upper.maximum(-found.lower)) <= 0.5 < bowl(found.counterexample)


def test_a_layers_box_holds_for_the_rest_of_the_model(wine):
    model, x = wine[0], wine[1][:2]
    found = LayerMaximalInvariantPerturbation(model, model[0]).explain(x, refine="tested")
    assert_same_map(found.inputs, model[0](x).detach())
    assert not breaks(model[1:], found.inputs, found.lower, found.upper).any()


def test_a_large_input_is_refined():
    first, second = seeded(3000, 8) / 50, seeded(8, 3, seed=1)

    def model(z):
        return (z @ first).relu() @ second

    x = seeded(1, 3000, seed=2)
    found = explain(model, x, feature_mask=patch_mask(x), delta=1.0, refine="tested")
    assert not breaks(model, x, found.lower, found.upper).any()
    assert breaks(model, x, x.lerp(found.lower, 5), x.lerp(found.upper, 5)).all()


def test_a_target_that_is_not_predicted_is_refused(wine):
    model, x = wine[0], wine[1][:2]
    with pytest.raises(ValueError, match="target must be the predicted class; example 0"):
        explain(model, x, model(x).argmin(dim=1), refine="tested")


@pytest.mark.parametrize("n_classes", [22, 150])
def test_every_rival_of_a_wide_sparse_model_is_tried(n_classes):
    weights = seeded(2049, n_classes) * (seeded(2049, n_classes, seed=1) > 2)
    x = seeded(1, 2049, seed=2)
    found = explain(lambda z: z @ weights, x, refine="tested")
    rises = (weights - weights[:, found.target]).T > 0
    assert (
        (torch.where(rises, found.upper, found.lower) @ weights).argmax(1) == found.target
    ).all()


@pytest.mark.parametrize("refine", [None, "tested"])
def test_a_change_that_no_gradient_leads_to_is_found(refine):
    def flat(z):
        return 1 - 10 * (z.sum(dim=1) - 0.64).relu()

    def band(z):
        return 1 - 400 * (0.005 - (z[:, 0] + z[:, 1] - 0.5).abs()).relu()

    found = explain(flat, torch.zeros(1, 8), 1, refine=refine)
    assert flat(found.upper) >= 0 and found.upper.min() > 0.05
    found = explain(band, torch.zeros(1, 2), 1, delta=1.0, refine=refine)
    assert 0.3 < found.upper.sum() <= 0.4976


def test_a_costly_model_is_tested_in_few_passes():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 30, 3, 4)
    model = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    recorder, x = Recorder(model), seeded(1, 3, 72, 72)
    found = explain(recorder, x, None, patch_mask(x), delta=1.0)
    assert found.guarantee == ("tested",) and not found.exact
    assert max(recorder.gradients, sum(map(len, recorder.batches))) <= 200
    assert not breaks(model, x, found.lower, found.upper, 30, 1, max_rivals=5)
    assert model(found.counterexample).argmax() == found.counterexample_class != found.target
