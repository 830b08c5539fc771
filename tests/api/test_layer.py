import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from captum.attr import LayerAttribution
from captum.attr import visualization as viz
from torch import nn
from torch.utils.checkpoint import checkpoint

from captum_mip import LayerMaximalInvariantPerturbation
from tests.helpers import assert_same_map, explain, seeded
from tests.networks import fit


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(12, 8)
        self.encoder = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, ids, mask=None):
        mask = ids > 0 if mask is None else mask
        states = self.encoder(self.embedding(ids))
        return self.head((states * mask[..., None]).amax(dim=1))


@pytest.fixture(scope="module")
def tagger():
    """Learns whether the token 1 or the token 2 is present. 0 is padding."""
    torch.manual_seed(0)
    ids, labels = torch.randint(3, 12, (200, 6)), torch.randint(2, (200,))
    ids[torch.arange(200), torch.randint(4, (200,))] = 1 + labels
    ids[::2, 4:] = 0
    return fit(Tagger(), ids, labels, steps=60), ids[:20]


@pytest.mark.parametrize("at_input, split", [(False, 2), (True, 1)])
def test_a_layer_is_explained_as_the_input_of_the_rest(digits, at_input, split):
    model, x = digits[0], digits[1][:3]
    mip = LayerMaximalInvariantPerturbation(model, model[1])
    found = mip.explain(x, attribute_to_layer_input=at_input)
    expected = explain(model[split:], model[:split](x).detach())
    assert_same_map(found.attributions, expected.attributions)
    assert_same_map(found.lower, expected.lower)
    assert isinstance(mip, LayerAttribution)
    assert not model[1]._forward_hooks and not model[1]._forward_pre_hooks


def test_the_deciding_token_scores_highest_and_padding_zero(tagger):
    model, ids = tagger
    mip = LayerMaximalInvariantPerturbation(model, model.embedding)
    scores = mip.attribute(ids, additional_forward_args=ids > 0).sum(dim=-1)
    assert (scores[ids == 0] == 0).all()
    assert (ids.gather(1, scores.argmax(dim=1, keepdim=True)) < 3).float().mean() >= 0.9
    record = viz.VisualizationDataRecord(
        scores[1], 1.0, 0, 0, 0, scores[1].sum(), list("abcdef"), 0
    )
    assert "hsl(120" in viz.visualize_text([record]).data


def test_threads_do_not_see_each_others_activations(tagger):
    model, ids = tagger
    mip = LayerMaximalInvariantPerturbation(model, model.embedding)
    with ThreadPoolExecutor(4) as pool:
        found = torch.cat(list(pool.map(mip.attribute, ids.split(2))))
    assert_same_map(found, mip.attribute(ids))


def test_a_layer_inside_a_checkpoint_gives_the_same_map(digits):
    model, x = digits[0], digits[1][:2]
    found, expected = (
        LayerMaximalInvariantPerturbation(forward, model[0]).attribute(x)
        for forward in (lambda z: checkpoint(model, z, use_reentrant=False), model)
    )
    assert_same_map(found, expected)


def test_layers_that_cannot_be_explained_are_named(tagger):
    model, ids = tagger
    with pytest.raises(ValueError, match="layer must be called by forward_func"):
        LayerMaximalInvariantPerturbation(model, nn.ReLU()).attribute(ids)
    with pytest.raises(ValueError, match="computed from each other"):
        LayerMaximalInvariantPerturbation(model, [model.embedding, model.encoder]).attribute(ids)
    mip = LayerMaximalInvariantPerturbation(model, model.embedding)
    with pytest.raises(TypeError, match="layer must take a floating-point tensor"):
        mip.attribute(ids, attribute_to_layer_input=True)
    assert not model.head._forward_hooks and not model.embedding._forward_pre_hooks


def test_a_layer_of_torchs_transformer_is_explained_with_padding():
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(block, 2).eval().requires_grad_(False)
    padding = torch.arange(4) >= torch.tensor([[4], [2]])
    mip = LayerMaximalInvariantPerturbation(
        lambda z, pad: encoder(z, src_key_padding_mask=pad)[:, 0], encoder.layers[0]
    )
    scores = mip.attribute(torch.randn(2, 4, 8), additional_forward_args=padding).sum(dim=-1)
    assert torch.equal(scores == 0, padding)


def test_activations_without_the_batch_first_are_named():
    gru = nn.GRU(3, 4, batch_first=True)
    with pytest.raises(ValueError, match="batch first"):
        LayerMaximalInvariantPerturbation(lambda z: gru(z)[1][-1], gru).attribute(
            torch.ones(2, 5, 3)
        )


def test_a_tokens_signed_score_is_for_or_against_the_prediction(tagger):
    model, ids = tagger[0], torch.tensor([[1, 5, 7, 0]])
    mip = LayerMaximalInvariantPerturbation(model, model.embedding)
    options = {"additional_forward_args": ids > 0, "signed": True}
    assert mip.attribute(ids, 0, baselines=4, **options)[0, 0].tolist() == [1] * 8
    with pytest.warns(UserWarning, match="not the predicted class"):
        assert mip.attribute(ids, 1, baselines=4, **options)[0, 0].max() < -0.9
    assert torch.equal(mip.attribute(ids, **options), mip.attribute(ids, baselines=0, **options))


@pytest.mark.parametrize("baselines", [0.5, seeded(3, 64), seeded(5, 64)])
def test_a_layers_baselines_are_inputs_of_the_model(digits, baselines):
    model, x = digits[0], digits[1][:3]
    found = LayerMaximalInvariantPerturbation(model, model[0]).attribute(x, baselines=baselines)
    ends = model[0](torch.zeros(1, 64) + baselines).detach()
    assert_same_map(found, explain(model[1:], model[0](x).detach(), baselines=ends).attributions)


@pytest.mark.parametrize("shared", [False, True])
def test_several_layers_or_calls_give_a_tuple_in_their_order(shared):
    torch.manual_seed(0)
    first, head = nn.Linear(3, 4), nn.Linear(8, 3)
    second, x = first if shared else nn.Linear(3, 4), (seeded(2, 3), seeded(2, 3, seed=1))

    def rest(a, b):
        return head(torch.cat([a, b], dim=1).tanh())

    layers = first if shared else [second, first]
    mip = LayerMaximalInvariantPerturbation(lambda a, b: rest(first(a), second(b)), layers)
    found = mip.attribute(x)[:: 1 if shared else -1]
    expected = explain(rest, (first(x[0]).detach(), second(x[1]).detach())).attributions
    assert_same_map(torch.cat(found), torch.cat(expected))


def test_each_categorical_column_may_have_its_own_embedding():
    torch.manual_seed(0)
    embeddings = nn.ModuleList(nn.Embedding(5, size) for size in (2, 3))

    def model(codes):
        return embeddings[0](codes[:, 0]) + 0 * embeddings[1](codes[:, 1])[:, :2]

    mip = LayerMaximalInvariantPerturbation(model, list(embeddings))
    used, unused = mip.attribute(torch.tensor([[1, 2], [3, 4]]))
    assert (
        used.shape == (2, 2) and (used == 1).all() and unused.shape == (2, 3) and not unused.any()
    )


def test_a_layer_may_return_a_list_and_the_model_be_parallel(wine):
    class Halves(nn.Module):
        def forward(self, z):
            return [z[:, :6], z[:, 6:]]

    class Whole(nn.Module):
        def __init__(self):
            super().__init__()
            self.halves, self.rest = Halves(), wine[0]

        def forward(self, z):
            return self.rest(torch.cat(self.halves(z), dim=1))

    model, x = nn.DataParallel(copy.deepcopy(Whole())).eval(), wine[1][:2]
    mip = LayerMaximalInvariantPerturbation(model, model.module.halves, device_ids=model.device_ids)
    assert_same_map(torch.cat(mip.attribute(x), dim=1).cpu(), explain(wine[0], x).attributions)


def test_ids_that_are_all_zero_get_the_region_around_them(tagger):
    mip = LayerMaximalInvariantPerturbation(tagger[0], tagger[0].embedding)
    ids = torch.zeros(1, 3, dtype=torch.long)
    assert mip.attribute(ids, additional_forward_args=ids == 0).max() == 1
    assert not mip.attribute(ids, additional_forward_args=ids == 0, baselines=0).any()
