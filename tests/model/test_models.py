"""Every kind of model and input."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from captum_mip import patch_mask
from tests.helpers import DEVICES, Recorder, assert_same_map, attribute, explain, script, seeded
from tests.networks import Reader, fit


class Once(torch.autograd.Function):
    """Frees what it saved, so that its graph cannot be used twice."""

    @staticmethod
    def forward(ctx, x):
        ctx.factor = 1.0
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.__dict__.pop("factor")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "wrap",
    [
        script,
        lambda model: torch.compile(model, backend="aot_eager"),
        lambda model: lambda z: checkpoint(model, z, use_reentrant=False),
        lambda model: lambda z: model(Once.apply(z)),
        lambda model: lambda z: model(z.mul_(1)),
        lambda model: nn.DataParallel(copy.deepcopy(model)),
    ],
    ids=["script", "compile", "checkpoint", "once", "in place", "parallel"],
)
def test_a_wrapped_model_gives_the_same_map(wine, wrap):
    model, x = wine[0], wine[1][:3]
    assert_same_map(attribute(wrap(model), x), attribute(model, x))


def test_reentrant_checkpointing_names_its_switch(wine):
    with pytest.raises(RuntimeError, match="use_reentrant"):
        attribute(lambda z: checkpoint(wine[0], z, use_reentrant=True), wine[1])


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
def test_a_trained_lstm_looks_at_the_step_that_decides(device):
    torch.manual_seed(0)
    x = seeded(300, 8, 1)
    model = fit(Reader(), x, (x[:, 5, 0] > 0).long(), steps=100).to(device)
    assert attribute(model, x[:20].to(device)).mean(dim=0).argmax() == 5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_give_nearly_the_same_map(many_classes, dtype):
    model, x = many_classes[0], many_classes[1][:2]
    found = explain(copy.deepcopy(model).to(dtype), x.to(dtype))
    assert found.attributions.dtype == found.lower.dtype == dtype
    assert_same_map(found.attributions.float(), attribute(model, x), 0.1)


def test_autocast_gives_nearly_the_same_map(many_classes):
    model, x = many_classes[0], many_classes[1][:2]
    with torch.autocast("cpu"):
        found = explain(model, x)
    assert_same_map(found.attributions, attribute(model, x), 0.1)


def training_model():
    torch.manual_seed(0)
    layers = (
        nn.ReLU(inplace=True),
        nn.Linear(5, 8),
        nn.BatchNorm1d(8),
        nn.Dropout(),
        nn.Linear(8, 3),
    )
    return nn.Sequential(*layers)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda z: m(z), lambda m: m.forward])
def test_a_model_in_training_mode_is_explained_in_evaluation_mode(wrap):
    model, x = training_model(), seeded(4, 5)
    before, random_state = copy.deepcopy(model).eval(), torch.get_rng_state()
    with pytest.warns(UserWarning, match="BatchNorm1d, Dropout"):
        found = attribute(wrap(model), x)
    assert torch.equal(found, attribute(before, x))
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(x, seeded(4, 5)) and torch.equal(torch.get_rng_state(), random_state)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.filterwarnings("ignore:The model is in training mode")
def test_threads_share_a_model_in_training_mode():
    model, x = training_model(), seeded(4, 5)
    expected = attribute(model, x)
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(m, expected) for m in pool.map(attribute, [model] * 24, [x] * 24))
    assert model.training and model[2].num_batches_tracked == 0


@pytest.mark.filterwarnings("ignore:The model is in training mode")
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interruption_leaves_no_trace(error):
    model, calls = training_model(), []

    def forward(z):
        calls.append(z)
        if len(calls) > 3:
            raise error
        return model(z)

    random_state = torch.get_rng_state()
    with pytest.raises(error):
        attribute(forward, seeded(4, 5))
    assert model[3].training and torch.equal(torch.get_rng_state(), random_state)


def test_an_unused_input_scores_zero(wine):
    model, x = wine
    used, unused = attribute(lambda a, b: model(a), (x, x[:, :2].double()))
    assert (used > 0).all() and (unused == 0).all() and unused.dtype == torch.float64


@pytest.mark.parametrize(
    "extra, use",
    [
        (seeded(13, 13), lambda z, e: z + e),
        (seeded(13, 13), lambda z, e: z @ e),
        (seeded(13), lambda z, e: z * e),
        (seeded(13), lambda z, e: z * e.mean()),
        (seeded(13).tolist(), lambda z, e: z * torch.tensor(e)[: len(z), None]),
        ({"shift": seeded(13, 13)}, lambda z, e: z + e["shift"]),
    ],
    ids=["per example", "matrix", "per feature", "reduced", "list", "dict"],
)
@pytest.mark.parametrize("size", [None, 4])
def test_extra_arguments_as_long_as_the_batch_keep_their_meaning(wine, extra, use, size):
    model, x = wine[0], wine[1][:13]
    options = {"additional_forward_args": (extra,), "internal_batch_size": size, "refine": False}
    found = explain(lambda z, e: model(use(z, e)), x, **options)
    expected = explain(lambda z: model(use(z.expand(13, -1), extra))[5:6], x[5:6], refine=False)
    assert_same_map(found.attributions[5:6], expected.attributions)
    assert_same_map(found.lower[5:6], expected.lower)


def test_a_large_batch_goes_through_the_model_in_parts(digits):
    recorder = Recorder(lambda z, gain: digits[0](z * gain))
    x = digits[1][:100]
    attribute(recorder, x, additional_forward_args=torch.ones(100, 1), internal_batch_size=16)
    assert max(map(len, recorder.batches)) == 16


def graph_network(x, edges):
    summed = x.index_add(0, edges[1], x[edges[0]])
    return summed.tanh() @ seeded(3, 4)


def test_a_graph_is_one_example_and_the_target_names_a_node():
    x, edges = seeded(6, 3, seed=1), torch.tensor([[0, 1, 4], [2, 2, 5]])
    label = int(graph_network(x, edges)[2].argmax())
    result = explain(graph_network, x, (2, label), additional_forward_args=edges)
    assert (result.attributions[:3] > 0).all() and (result.attributions[3:] == 0).all()
    assert result.target.tolist() == [label]
    one_node = attribute(lambda z: graph_network(z, edges)[[2]], x, label)
    assert_same_map(one_node, result.attributions)
    with pytest.raises(ValueError, match=r"\(node, class\)"):
        attribute(graph_network, x, label, additional_forward_args=edges)


def test_an_input_without_a_batch_dimension_is_one_example(wine):
    model, x = wine
    assert_same_map(attribute(model, x[0]), attribute(model, x[:1])[0])


def test_a_volume_is_explained_in_cubes():
    x = seeded(1, 2, 8, 8, 8)
    scores = attribute(lambda z: z[:, :, :4, :4, 4:].sum((1, 2, 3, 4)), x, None, patch_mask(x, 4))
    assert (scores[..., :4, :4, 4:] > 0).all() and (scores > 0).sum() == 2 * 4**3


def test_repeated_calls_leave_no_tensors_behind(many_classes):
    def live_tensors():
        for _ in range(5):
            explain(many_classes[0], many_classes[1][:1])
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    assert live_tensors() == live_tensors()


def test_a_model_among_the_extra_arguments_is_guarded_too():
    model = training_model()
    with pytest.warns(UserWarning, match="training mode"):
        attribute(lambda z, net: net(z), seeded(4, 5), additional_forward_args=model)
    assert model[2].num_batches_tracked == 0


def test_half_precision_results_stay_finite():
    found = explain(
        lambda z: z.float() * 1e-5 + torch.tensor([5, 0]), torch.tensor([[1.0, 2.0]]).half()
    )
    assert found.attributions.isfinite().all() and found.lower.isfinite().all()
