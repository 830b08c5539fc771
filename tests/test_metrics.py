import pytest
import torch

from captum_mip.metrics import SHARES, masking_curve
from tests.helpers import Recorder, attribute, seeded


@pytest.mark.parametrize("highest_first", [False, True])
def test_it_equals_masking_by_hand(digits, highest_first):
    model, x = digits[0], digits[1][:30]
    scores, fill = seeded(30, 64), seeded(64, seed=1)
    found = masking_curve(
        model, x, scores, fill=fill, highest_first=highest_first, internal_batch_size=7
    )
    ranks = scores.argsort(descending=highest_first).argsort()
    for column, share in zip(found.T, SHARES, strict=True):
        masked = torch.where(ranks < round(64 * share), fill, x)
        assert torch.equal(column, model(masked).argmax(dim=1) != model(x).argmax(dim=1))
    assert found.any() and not found.all()


def test_ties_are_broken_by_the_seed_and_the_share_is_exact():
    def masked(seed):
        model, x = Recorder(lambda z: z.flatten(1)), torch.full((1, 3, 10, 10), 2.0)
        masking_curve(model, x, torch.zeros(1, 1, 10, 10), [0.37], fill=0, seed=seed)
        return model.batches[-1][0] == 0

    assert masked(0).all(dim=0).sum() == masked(0).any(dim=0).sum() == 37
    assert torch.equal(masked(0), masked(0)) and not torch.equal(masked(0), masked(1))


def test_token_ids_are_masked_with_a_token():
    ids, scores = torch.tensor([[2**40 + 1, 1, 1]]), torch.tensor([[0.5, 0.1, 0.9]])

    def model(z):
        return (z == 2**40 + 1).any(dim=1).float()[:, None] * 4 - 2

    assert masking_curve(model, ids, scores, [1 / 3, 2 / 3], fill=0).tolist() == [[False, True]]
    with pytest.raises(ValueError, match="fill must be whole"):
        masking_curve(model, ids, scores)


def test_several_inputs_are_ranked_together(digits):
    model, x = digits[0], digits[1][:9]
    scores = seeded(9, 64)
    found = masking_curve(
        lambda a, b: model(torch.cat([a, b], 1)), x.split(40, 1), scores.split(40, 1)
    )
    assert torch.equal(found, masking_curve(model, x, scores))


def test_the_default_map_keeps_the_class_longer_than_a_random_one(digits):
    model, x = digits
    ours, random = (
        masking_curve(model, x, scores, fill=0).float().mean()
        for scores in (attribute(model, x), seeded(*x.shape))
    )
    assert ours < 0.75 * random


@pytest.mark.parametrize(
    "arguments, name",
    [
        ({"shares": [10]}, "shares"),
        ({"attributions": seeded(2, 3)}, "attributions"),
        ({"attributions": seeded(4, 4) / 0}, "attributions"),
        ({"fill": seeded(3)}, "fill"),
    ],
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises(ValueError, match=name):
        masking_curve(torch.relu, seeded(4, 4), **{"attributions": seeded(4, 4), **arguments})


def test_probabilities_without_a_graph_are_not_read_as_logits():
    arguments = torch.tensor([[3.0, 1.0]]), torch.tensor([[0.0, 1.0]]), [0.5], -3.0
    assert masking_curve(lambda z: z[:, :1].sigmoid().detach(), *arguments).all()

    def in_numpy(z):
        return torch.from_numpy(1 / (1 + 2 ** -z[:, :1].numpy()))

    assert masking_curve(in_numpy, *arguments, threshold=0.5).all()
    with pytest.raises(ValueError, match="threshold"):
        masking_curve(in_numpy, *arguments)


def test_an_input_with_one_value_per_example_is_one_feature():
    x = torch.tensor([[1.0], [1.0]]), torch.tensor([-2.0, 2.0])
    changed = masking_curve(lambda a, b: a[:, 0] + b, x, (x[0], torch.zeros(2)), [0.5], fill=0)
    assert changed.tolist() == [[True], [False]]
