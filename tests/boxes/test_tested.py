import math

import pytest
import torch

from captum_mip import LayerMaximalInvariantPerturbation, MaximalInvariantPerturbation, patch_mask
from tests.breaking import breaks, surviving_share
from tests.helpers import assert_same_map, explain, seeded


def test_a_separate_search_breaks_linearised_boxes_and_no_refined_one(table):
    model, x = table
    plain, refined = (explain(model, x, delta=1.5, refine=refine) for refine in (False, True))
    assert breaks(model, x, plain.lower, plain.upper).any()
    assert not breaks(model, x, refined.lower, refined.upper).any()
    assert torch.equal(plain.attributions, refined.attributions)
    assert refined.refined and not plain.refined and plain.counterexample is None


def test_a_refined_box_is_wider_than_a_shrunk_one(wine):
    model, x = wine[0], wine[1][:4]
    refined = explain(model, x, delta=1.5, refine=True)
    hard = explain(model, x, delta=1.5, n_samples=0, penalty=math.inf)
    shrunk = surviving_share(model, x, hard.lower, hard.upper) * (hard.upper - hard.lower)
    assert (refined.upper - refined.lower).sum() > 1.1 * shrunk.sum()


def test_the_counterexample_has_its_class_and_lies_outside_the_box(digits):
    model, x = digits[0], digits[1][:3]
    found = explain(model, x, delta=1.5, refine=True)
    assert torch.equal(model(found.counterexample).argmax(dim=1), found.counterexample_class)
    assert (found.counterexample_class != found.target).all()
    assert (
        (found.counterexample.clamp(found.lower, found.upper) != found.counterexample).any(1).all()
    )


def test_a_box_that_holds_at_once_has_no_counterexample(wine):
    found = explain(wine[0], wine[1][:1], delta=1e-3, refine=True)
    torch.testing.assert_close(found.upper - found.lower, torch.full((1, 13), 2e-3))
    assert found.counterexample.isnan().all() and found.counterexample_class.tolist() == [-1]


def test_a_batch_is_refined_as_its_examples_are(wine):
    model, x = wine[0], wine[1][:2]
    batch, single = (explain(model, rows, delta=1.5, refine=True) for rows in (x, x[1:]))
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
        refine=True,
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
    found = mip.explain(torch.zeros(1, 3), n_samples=0, delta=2.0, refine=True)
    assert 0.4 < bowl(found.upper.maximum(-found.lower)) <= 0.5 < bowl(found.counterexample)


def test_a_layers_box_holds_for_the_rest_of_the_model(wine):
    model, x = wine[0], wine[1][:2]
    found = LayerMaximalInvariantPerturbation(model, model[0]).explain(x, refine=True)
    assert_same_map(found.inputs, model[0](x).detach())
    assert not breaks(model[1:], found.inputs, found.lower, found.upper).any()


def test_a_large_input_is_refined():
    first, second = seeded(3000, 8) / 50, seeded(8, 3, seed=1)

    def model(z):
        return (z @ first).relu() @ second

    x = seeded(1, 3000, seed=2)
    found = explain(model, x, feature_mask=patch_mask(x), delta=1.0, refine=True)
    assert not breaks(model, x, found.lower, found.upper).any()
    assert breaks(model, x, x.lerp(found.lower, 5), x.lerp(found.upper, 5)).all()


def test_a_target_that_is_not_predicted_is_refused(wine):
    model, x = wine[0], wine[1][:2]
    with pytest.raises(ValueError, match="target must be the predicted class; example 0"):
        explain(model, x, model(x).argmin(dim=1), refine=True)
