"""Every kind of output."""

from collections import OrderedDict
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torchvision.models.inception import InceptionOutputs

from captum_mip import MaximalInvariantPerturbation
from tests.helpers import assert_same_map, attribute, explain, script, seeded


@pytest.fixture
def one_logit(cancer):
    model, x = cancer
    return (lambda z: model(z)[:, 1] - model(z)[:, 0]), x[:6], explain(model, x[:6], refine=False)


@pytest.mark.parametrize(
    "finish, threshold",
    [
        (lambda y: y, 0),
        (lambda y: y[:, None], 0),
        (lambda y: y.squeeze(), 0),
        (torch.sigmoid, None),
        (lambda y: (100 * y[:, None]).sigmoid(), None),
    ],
)
def test_one_logit_or_probability_gives_the_two_class_answer(one_logit, finish, threshold):
    logit, x, expected = one_logit
    mip = MaximalInvariantPerturbation(lambda z: finish(logit(z)), threshold=threshold)
    found = mip.explain(x, internal_batch_size=5, refine=False)
    assert_same_map(found.attributions, expected.attributions)
    assert_same_map(found.lower, expected.lower)


def test_the_target_of_a_flat_output_is_a_class_and_of_a_column_the_column(one_logit):
    logit, x, expected = one_logit
    assert torch.equal(explain(logit, x, expected.target).target, expected.target)
    mip = MaximalInvariantPerturbation(lambda z: logit(z)[:, None], threshold=0)
    assert_same_map(mip.attribute(x, 0), expected.attributions)
    with pytest.raises(ValueError, match="target must lie within"):
        attribute(lambda z: logit(z)[:, None], x, 1)


@pytest.mark.parametrize("output", [{"threshold": 50}, {"threshold": -50}, {"tolerance": 0.5}])
@pytest.mark.parametrize("penalty", [None, 100.0])
def test_signed_scores_of_one_value_are_positive_where_it_rises(output, penalty):
    weights = torch.tensor([2.0, -3.0, 4.0])
    mip = MaximalInvariantPerturbation(lambda z: z @ weights, **output)
    signed = mip.attribute(torch.ones(1, 3), signed=True, delta=100, penalty=penalty)
    assert torch.equal(signed[0].sign(), weights.sign())


def test_a_tolerance_holds_on_both_sides():
    weights, x = seeded(6, 2), seeded(3, 6, seed=1)
    result = MaximalInvariantPerturbation(lambda z: z @ weights, tolerance=0.3).explain(x, 1)
    rises = weights[:, 1] > 0
    for sign, corner in ((1, rises), (-1, ~rises)):
        drift = (torch.where(corner, result.upper, result.lower) - x) @ weights[:, 1]
        torch.testing.assert_close(drift, torch.full((3,), sign * 0.3))


def test_sigmoid_columns_are_independent_labels(digits):
    model, x = digits[0], digits[1][:4]
    logits = MaximalInvariantPerturbation(model, threshold=0.0).explain(x, 3)
    for output in ({}, {"threshold": 0.5}):
        mip = MaximalInvariantPerturbation(lambda z: model(z).sigmoid(), **output)
        assert_same_map(mip.explain(x, 3).lower, logits.lower)


def test_a_threshold_on_a_softmax_probability_is_kept_by_a_linear_model():
    weights, x = seeded(5, 2), seeded(1, 5, seed=1)

    def model(z):
        return (z @ weights).softmax(dim=1)

    level = float(model(x)[0, 0]) / 2
    result = MaximalInvariantPerturbation(model, threshold=level).explain(x, 0)
    corner = torch.where(weights[:, 0] > weights[:, 1], result.lower, result.upper)
    assert float(model(corner)[0, 0]) == pytest.approx(level, rel=1e-4)


def test_probabilities_that_cannot_be_read_ask_for_a_threshold(wine):
    with pytest.raises(ValueError, match="threshold"):
        attribute(lambda z: 1 / (1 + (-wine[0](z)).exp()), wine[1][:9])


def test_a_hand_written_softmax_gives_the_logits_map(wine):
    model, x = wine[0], wine[1][:3]
    found = attribute(lambda z: model(z).exp() / model(z).exp().sum(1, keepdim=True), x)
    assert_same_map(found, attribute(model, x))


@pytest.mark.parametrize("x", [[[0.75, 0.25]], [[0.9, 0.4]]])
def test_logits_that_look_like_probabilities_stay_logits(x):
    result = explain(lambda z: z, torch.tensor(x), delta=1.0)
    assert float(result.objective) == pytest.approx(2.5)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y: SimpleNamespace(logits=y),
        lambda y: {"logits": y},
        lambda y: InceptionOutputs(y, None),
    ],
)
def test_the_logits_of_an_output_object_are_used(wine, wrap):
    model, x = wine
    assert torch.equal(attribute(lambda z: wrap(model(z)), x), attribute(model, x))


@pytest.mark.parametrize("wrap, key", [(lambda y: (y, y), "0"), (lambda y: {"a": y}, "'a'")])
def test_other_containers_get_the_wrapper_to_use(wine, wrap, key):
    with pytest.raises(TypeError, match=rf"lambda \*args: model\(\*args\)\[{key}\]"):
        attribute(lambda z: wrap(wine[0](z)), wine[1])


def test_a_pixel_of_a_segmentation_is_explained_against_its_own_rivals():
    torch.manual_seed(0)
    net, x = nn.Conv2d(2, 4, 3, padding=1), seeded(2, 2, 6, 7)
    places = [(1, 2), (4, 5)]
    targets = [(int(net(x)[i, :, r, c].argmax()), r, c) for i, (r, c) in enumerate(places)]
    mip = MaximalInvariantPerturbation(lambda z: OrderedDict(out=net(z)), class_dim=1)
    found = mip.attribute(x, targets)
    for i, (r, c) in enumerate(places):
        assert_same_map(found[i], attribute(lambda z, r=r, c=c: net(z)[..., r, c], x[i][None])[0])
    with pytest.raises(ValueError, match="target must be a tuple"):
        mip.attribute(x)


def test_token_labels_have_their_classes_last(wine):
    model, x = wine[0], wine[1][:6].view(2, 3, 13)
    targets = [(1, int(c)) for c in model(x)[:, 1].argmax(dim=1)]
    found = MaximalInvariantPerturbation(model, class_dim=-1).attribute(x, targets)
    assert (found[:, 1] > 0).all() and (found[:, [0, 2]] == 0).all()


def test_the_class_dimension_is_inferred_where_only_one_can_be_meant(wine):
    model, x = wine
    assert torch.equal(attribute(lambda z: model(z)[:, None, :, None], x), attribute(model, x))


def test_columns_that_sum_to_one_are_rivals_even_if_made_of_sigmoids(cancer):
    model, x = cancer[0], cancer[1][:3]

    def both(z):
        chance = (model(z).diff() / 20).sigmoid()
        return torch.cat([1 - chance, chance], dim=1)

    found = explain(both, x, delta=3.0, refine=True)
    assert torch.equal(found.counterexample_class, both(found.counterexample).argmax(dim=1))


def test_a_threshold_on_a_stretched_sigmoid_is_in_the_outputs_units():
    mip = MaximalInvariantPerturbation(lambda z: 5 * z[:, :1].sigmoid(), threshold=2.5)
    x = torch.tensor([[-2.0, 0.3], [2.0, 0.3]])
    assert_same_map(mip.attribute(x[:1]), mip.attribute(x)[:1])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_logits_are_caught_within_torchscript():
    x = torch.tensor([[1.0, 0.5, 0], [200, 3, 2]])
    assert_same_map(attribute(script(nn.Softmax(1)), x), attribute(lambda z: z, x))


def test_a_saturated_example_whose_logits_cannot_be_caught_is_named():
    with pytest.raises(ValueError, match="all 0 or 1 for example 1"):
        attribute(lambda z: z.sigmoid_(), torch.tensor([[1.0, 0, 0], [200, -200, 200]]))
