"""Facts about the map that hold for every way of spending the budget."""

import pytest
import torch

from tests.helpers import Recorder, assert_same_map, attribute, explain, seeded


def pairs(x):
    return torch.arange(x.shape[1])[None] // 2


@pytest.mark.parametrize(
    "options", [{"refine": False}, {"smoothing": "each", "penalty": 1.0, "delta": 2.0}]
)
def test_a_batch_equals_its_examples(table, options):
    model, x = table
    batch = explain(model, x, **options)
    for index, row in enumerate(x):
        single = explain(model, row[None], **options)
        assert_same_map(single.attributions[0], batch.attributions[index])
        assert float(single.objective) == pytest.approx(float(batch.objective[index]), rel=1e-3)


def test_attribute_returns_the_attributions_of_explain(table):
    assert torch.equal(attribute(*table), explain(*table).attributions)


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_the_internal_batch_size_does_not_change_the_map(table, size):
    assert_same_map(attribute(*table, internal_batch_size=size), attribute(*table))


@pytest.mark.parametrize("factor", [1e-4, 255.0])
def test_rescaling_the_input_leaves_the_map_unchanged(table, factor):
    model, x = table
    found = attribute(lambda z: model(z / factor), x * factor)
    assert_same_map(found, attribute(model, x))


def test_scale_undoes_the_units_of_each_feature(table):
    model, x = table
    units = (3 * seeded(x.shape[1])).exp()
    options = {"delta": 0.5, "noise_std": 0.3}
    raw = explain(lambda z: model(z / units), x * units, scale=units, **options)
    plain = explain(model, x, **options)
    assert_same_map(raw.attributions, plain.attributions)
    assert_same_map((raw.upper - raw.lower) / units, plain.upper - plain.lower, 1e-2)


@pytest.mark.parametrize("factor", [1e-6, 1e4])
def test_rescaling_the_logits_leaves_the_map_unchanged(table, factor):
    model, x = table
    assert_same_map(attribute(lambda z: factor * model(z), x), attribute(model, x))


def test_permuting_the_classes_leaves_the_map_unchanged(table):
    model, x = table
    order = seeded(model(x).shape[1], seed=3).argsort()
    assert_same_map(attribute(lambda z: model(z)[:, order], x), attribute(model, x))


def test_renumbering_the_groups_leaves_the_map_unchanged(table):
    model, x = table
    ids = 7 * seeded(x.shape[1]).argsort() - 100
    assert_same_map(attribute(model, x, None, ids[pairs(x)]), attribute(model, x, None, pairs(x)))


@pytest.mark.parametrize("squash", [torch.softmax, torch.log_softmax])
@pytest.mark.parametrize("confidence", [1.0, 1000.0])
def test_softmax_outputs_give_the_logits_map(table, squash, confidence):
    model, x = table
    assert_same_map(attribute(lambda z: squash(confidence * model(z), 1), x), attribute(model, x))


def test_unfrozen_members_share_a_score_and_frozen_ones_stay_put(table):
    model, x = table
    scale = torch.ones(x.shape[1])
    scale[[0, 4, 5]] = 0
    mask = torch.arange(x.shape[1]) // 3
    result = explain(model, x, None, mask, scale=scale)
    scores, frozen = result.attributions, scale == 0
    assert torch.equal(scores[:, 1], scores[:, 2]) and (scores[:, 1] > 0).all()
    assert (scores[:, frozen] == 0).all()
    assert torch.equal(result.lower[:, frozen], x[:, frozen])
    assert torch.equal(result.upper[:, frozen], x[:, frozen])


def test_no_two_groups_tie(table):
    for scores in attribute(table[0], table[1] + 0.01, None, pairs(table[1])):
        assert len(scores.unique()) == len(pairs(table[1]).unique())


@pytest.mark.parametrize("penalty", [None, 0.5, float("inf")])
def test_scores_lie_between_zero_and_two_delta(table, penalty):
    result = explain(*table, delta=0.75, penalty=penalty)
    assert result.attributions.min() >= 0 and result.attributions.max() <= 1.5
    assert (result.lower <= table[1]).all() and (table[1] <= result.upper).all()
    assert (result.upper - table[1]).max() <= 0.75 + 1e-6


def test_with_one_row_the_score_is_proportional_to_the_coefficient():
    weights = seeded(12)
    signed = attribute(lambda z: z @ weights + 50, seeded(1, 12, seed=1), 1, signed=True)[0]
    assert_same_map(signed / signed.abs().max(), weights / weights.abs().max(), 1e-5)


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_a_constant_input_gets_a_graded_map(table, value):
    model, x = table
    assert len(attribute(model, torch.full_like(x[:1], value)).unique()) == x.shape[1]


def test_rivals_that_pull_in_opposite_directions_do_not_hide_a_feature():
    weights = torch.tensor([[0.0, 5.0, -5.0, 1.0, -1.0], [0.0, 0.1, 0.1, 0.1, 0.1]])
    bias = torch.tensor([3.0, 0, 0, 0, 0])
    scores = attribute(lambda z: z @ weights + bias, torch.zeros(1, 2))[0]
    assert scores[0] > 3 * scores[1]


def test_a_tuple_equals_its_concatenation_and_shares_ids(digits):
    model, x = digits[0], digits[1][:3]
    mask = torch.arange(64)[None] % 5
    parts = attribute(
        lambda a, b: model(torch.cat([a, b], 1)), x.split(40, 1), None, mask.split(40, 1)
    )
    assert_same_map(torch.cat(parts, 1), attribute(model, x, None, mask))


def test_each_example_may_have_its_own_mask(digits):
    model, x = digits[0], digits[1][:2]
    masks = torch.stack([torch.arange(64) // 4, 100 + torch.arange(64) % 3])
    batch = explain(model, x, None, masks)
    for index in range(2):
        single = explain(model, x[index][None], None, masks[index])
        assert_same_map(batch.attributions[index], single.attributions[0])
        assert float(batch.objective[index]) == pytest.approx(float(single.objective), rel=1e-4)


def test_the_seed_sets_the_noise(digits):
    model, x = digits[0], digits[1][:2]
    assert torch.equal(attribute(model, x, seed=5), attribute(model, x, seed=5))
    assert not torch.equal(attribute(model, x, seed=5), attribute(model, x, seed=6))


def test_bounds_hold_and_a_feature_at_its_bound_does_not_look_important():
    x = torch.tensor([[0.0, 0.5, 0.5]])
    weights = torch.tensor([1.0, 1.0, 0.0])
    result = explain(lambda z: z @ weights - 0.25, x, 1, delta=0.5, bounds=(0, 1))
    torch.testing.assert_close(result.lower, torch.tensor([[0.0, 0.25, 0.0]]))
    torch.testing.assert_close(result.upper, torch.tensor([[0.5, 1.0, 1.0]]))
    assert result.attributions[0].tolist() == [0, 0.5, 0]


@pytest.mark.parametrize("options", [{}, {"refine": True}, {"penalty": 1.0, "smoothing": "each"}])
def test_the_model_never_sees_a_point_outside_the_bounds(options):
    recorder = Recorder(lambda z: z.log() @ torch.tensor([[1.0, 0.0], [1.0, -9.0]]))
    explain(recorder, torch.tensor([[0.02, 2.0]]), bounds=(0.01, 2.1), **options)
    assert len(recorder.points) > 5
    assert recorder.points.min() >= torch.tensor(0.01) and recorder.points.max() <= 2.1
