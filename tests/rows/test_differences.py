"""``gradients=False``: the model is only called."""

import numpy as np
import pytest
import torch

from captum_mip import MaximalInvariantPerturbation, patch_mask
from captum_mip._boxes import holding, sampled
from tests.helpers import Recorder, assert_same_map, attribute, explain, seeded

WEIGHTS, X = seeded(6, 2), seeded(3, 6, seed=1)


def called(model, **said):
    return MaximalInvariantPerturbation(model, gradients=False, **said)


def in_numpy(z):
    return z.numpy() @ WEIGHTS.numpy()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"baselines": 1.0, "signed": True},
        {"feature_mask": torch.arange(6) // 2},
        {"delta": 0.5},
        {"signed": True},
        {"penalty": 1.0, "delta": 1.0},
    ],
)
def test_differences_of_a_linear_model_are_its_gradient(options):
    expected = attribute(lambda z: z @ WEIGHTS, X, **options)
    assert_same_map(called(in_numpy).attribute(X, **options), expected, 0.01)


def test_token_ids_are_swapped_whole_and_in_batches():
    recorder = Recorder(lambda ids: torch.stack([(ids == 7).sum(1), (ids == 3).sum(1) / 2], dim=1))
    ids = torch.tensor([[5, 7, 3, 9]])
    scores = called(recorder).attribute(ids, baselines=1, signed=True)
    assert scores.tolist() == [[0, 1, -0.5, 0]] and len(recorder.batches) < 9
    assert ((recorder.points == ids) | (recorder.points == 1)).all()
    assert recorder.points.dtype == torch.int64 and not recorder.gradients


def test_a_group_is_swapped_whole_and_exactly():
    recorder, mask = Recorder(lambda z: z @ WEIGHTS), torch.arange(6) // 3
    called(recorder).attribute(X[:1], baselines=0.1, feature_mask=mask)
    assert (
        len(recorder.points) == 4 and ((recorder.points == X[0]) | (recorder.points == 0.1)).all()
    )


def test_an_image_gets_a_map_and_a_sampled_box(cnn):
    model, x = cnn[0], cnn[1][:1]
    found = called(model).explain(x, feature_mask=patch_mask(x, 4), bounds=(0, 1))
    points = found.lower.lerp(found.upper, seeded(20_000, 1, 8, 8).mul(99).frac().abs())
    assert found.guarantee == ("sampled",) and found.attributions.max() == 1
    assert (model(points).argmax(dim=1) != found.target).float().mean() <= 1e-3
    assert (found.upper - found.lower).mean() > 0.05


def test_integers_get_whole_ranges():
    found = called(lambda z: 4.5 - z[:, 0].numpy(), threshold=0).explain(
        torch.tensor([[2, 5]]), delta=9
    )
    assert found.lower.tolist() == [[-7, -4]] and found.upper.tolist() == [[4, 14]]


def test_a_tie_is_not_counted_as_holding():
    def votes(z):
        share = np.where(z[:, 0].numpy() > 1, 0.5, 0.9)
        return np.column_stack([1 - share, share])

    assert 0.9 < called(votes).explain(torch.zeros(1, 1), delta=3.0).upper <= 1


@pytest.mark.parametrize("model", [lambda z: in_numpy(z.detach()), lambda z: z.detach()])
def test_the_message_for_no_gradient_names_the_remedy(model):
    with pytest.raises((TypeError, ValueError), match="gradients=False"):
        explain(model, X)


def test_a_finished_box_keeps_none_of_its_samples_in_memory(monkeypatch):
    boxes = []

    def sample_boxes(*arguments):
        boxes.extend(sampled.sample_boxes(*arguments))
        return boxes

    monkeypatch.setattr(holding, "sample_boxes", sample_boxes)
    called(in_numpy).explain(X, delta=3.0)
    assert any(box.rival >= 0 for box in boxes)
    for box in boxes:
        assert box.counterexample.untyped_storage().nbytes() == X[0].nbytes
        assert box.widths.untyped_storage().nbytes() <= 2 * X.nbytes
