"""Captum's own tools and test configurations, unmodified."""

import pickle
import pydoc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import quantus
import torch
from captum.attr import Attribution, NoiseTunnel, Saliency
from captum.attr import visualization as viz
from captum.metrics import infidelity, sensitivity_max
from captum.testing.attr.helpers.test_config import config
from matplotlib import cm, pyplot

from captum_mip import MaximalInvariantPerturbation, Options, patch_mask
from tests.helpers import assert_same_map, attribute, explain, seeded

SALIENCY = [case for case in config if Saliency in case["algorithms"]]
# Their output has shape (N, 2, 2, 2), so that they get the error that asks for class_dim.
NEED_CLASS_DIM = {"basic_multiple_tuple_target", "basic_multiple_tuple_target_nt"}


@pytest.mark.filterwarnings("ignore:target is not the predicted class")
@pytest.mark.parametrize("case", SALIENCY, ids=lambda case: case["name"])
def test_saliencys_configurations_run(case):
    def run(**output):
        method = MaximalInvariantPerturbation(case["model"], **output)
        method = NoiseTunnel(method) if case.get("noise_tunnel") else method
        return method.attribute(**case["attribute_args"])

    if case["name"] in NEED_CLASS_DIM:
        with pytest.raises(ValueError, match="class_dim"):
            run()
    maps = run(class_dim=1) if case["name"] in NEED_CLASS_DIM else run()
    inputs = case["attribute_args"]["inputs"]
    assert type(maps) is type(inputs)
    for scores, x in zip(maps, inputs, strict=True):
        assert scores.shape == x.shape and scores.isfinite().all()
    # The outputs of some of these models move together, so that only their values can change.
    drift = run(tolerance=1.0)
    assert any(scores.any() for scores in drift)


@pytest.mark.parametrize(
    "form",
    [list, np.array, torch.tensor, lambda y: [(c,) for c in y], lambda y: list(torch.tensor(y))],
)
def test_every_form_of_per_example_target_agrees(digits, form):
    model, x = digits[0], digits[1][:3]
    predicted = model(x).argmax(dim=1).tolist()
    assert torch.equal(attribute(model, x, form(predicted)), attribute(model, x))


@pytest.mark.parametrize("form", [int, np.int32, torch.tensor, lambda c: (c,), lambda c: c - 10])
def test_every_form_of_shared_target_agrees(digits, form):
    model, x = digits
    x = x[model(x).argmax(dim=1) == 4][:3]
    assert torch.equal(attribute(model, x, form(4)), attribute(model, x))


def test_results_are_like_the_inputs(cnn):
    model, x = cnn[0], cnn[1][:2].transpose(2, 3).requires_grad_()
    (scores,) = attribute(model, (x,))
    assert scores.shape == x.shape and scores.dtype == x.dtype
    assert scores.is_contiguous() and not scores.requires_grad and x.grad is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_runs_where_gradients_are_off(digits, mode):
    model, x = digits[0], digits[1][:3]
    expected = explain(model, x, None, torch.arange(64) // 2, scale=1, bounds=(-99, 99))
    with mode():
        found = explain(
            lambda z, gain: model(z * gain),
            x.clone(),
            model(x).argmax(dim=1),
            torch.arange(64) // 2,
            additional_forward_args=torch.ones(64),
            scale=torch.ones(64),
            bounds=(torch.tensor(-99.0), 99),
        )
    assert_same_map(found.attributions, expected.attributions)


def test_noise_tunnel_without_noise_gives_the_plain_map(cnn):
    model, x = cnn[0], cnn[1][:3]
    options = {"feature_mask": patch_mask(x, 2), "scale": seeded(3, 1, 8, 8).abs()}
    tunnel = NoiseTunnel(MaximalInvariantPerturbation(model))
    found = tunnel.attribute(x, nt_samples=2, stdevs=0.0, **options)
    assert_same_map(found, attribute(model, x, **options))


def test_sensitivity_max_repeats_per_example_options(cnn):
    model, x = cnn[0], cnn[1][:2]
    masks = torch.cat([patch_mask(x, 2), patch_mask(x, 4)])
    method = MaximalInvariantPerturbation(model).attribute
    assert sensitivity_max(method, x, perturb_radius=1e-6, feature_mask=masks).max() < 1e-2


def test_signed_maps_have_less_infidelity_than_saliency(digits):
    model, x = digits[0], digits[1][:50]
    target = model(x).argmax(dim=1)

    def measure(maps):
        def perturb(z):
            noise = 0.1 * seeded(*z.shape)
            return noise, z - noise

        options = {"target": target, "n_perturb_samples": 50, "normalize": True}
        return infidelity(model, perturb, x, maps, **options).mean()

    saliency = Saliency(model).attribute(x.clone().requires_grad_(), target)
    assert measure(attribute(model, x, target, signed=True)) < 0.7 * measure(saliency)


def test_captums_plots_draw_the_maps(cnn, monkeypatch):
    model, x = cnn[0], cnn[1][:1]
    scores = attribute(model, x)[0].permute(1, 2, 0).numpy()
    _, ax = viz.visualize_image_attr(scores, use_pyplot=False)
    assert ax.images[0].get_array().std() > 0
    monkeypatch.setattr(cm, "get_cmap", pyplot.get_cmap, raising=False)  # As in limits.md.
    figure, _ = viz.visualize_timeseries_attr(scores[..., 0], x[0, 0].numpy(), use_pyplot=False)
    assert len(figure.axes) == 8


def test_quantus_evaluates_it(cnn):
    def explain_func(model, inputs, targets, device="cpu", **kwargs):
        x = torch.as_tensor(inputs, dtype=torch.float32, device=device)
        return MaximalInvariantPerturbation(model).attribute(x, targets).cpu().numpy()

    model, x = cnn[0], cnn[1][:4]
    labels = model(x).argmax(dim=1).numpy()
    metric = quantus.MaxSensitivity(nr_samples=2, lower_bound=0.01, disable_warnings=True)
    scores = metric(
        model, x.numpy(), labels, None, channel_first=True, explain_func=explain_func, device="cpu"
    )
    assert len(scores) == 4 and 0 < max(scores) < 1


def test_one_explainer_serves_threads_and_survives_pickling(digits):
    model, x = digits
    mip = MaximalInvariantPerturbation(model)
    expected = [mip.explain(rows).lower for rows in x[:16].split(2)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(pickle.loads(pickle.dumps(mip)).explain, x[:16].split(2)))
    assert_same_map(torch.cat([result.lower for result in found]), torch.cat(expected))


def test_it_keeps_captums_contract(wine, capsys):
    mip = MaximalInvariantPerturbation(wine[0])
    assert isinstance(mip, Attribution) and not mip.has_convergence_delta()
    assert all(name in pydoc.render_doc(mip.attribute) for name in Options.__annotations__)
    with pytest.raises(NotImplementedError):
        mip.attribute_future(wine[1])
    mip.attribute(wine[1][:5], show_progress=True)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize("size", [None, 1])
def test_noise_tunnel_explains_the_prediction_of_the_input_without_noise(digits, size):
    model, x = digits[0], digits[1][:4]
    tunnel, maps = NoiseTunnel(MaximalInvariantPerturbation(model)), []
    for target in (None, model(x).argmax(dim=1)):
        torch.manual_seed(0)
        maps.append(
            tunnel.attribute(x, nt_samples=4, nt_samples_batch_size=size, stdevs=3.0, target=target)
        )
    assert torch.equal(*maps)


def test_bounds_widen_where_captums_noise_leaves_them(cnn):
    model, x = cnn[0], cnn[1][:2]
    mip = MaximalInvariantPerturbation(model)
    assert NoiseTunnel(mip).attribute(x, stdevs=0.1, bounds=(0, 1)).amax((1, 2, 3)).gt(0).all()
    assert (
        0
        < sensitivity_max(mip.attribute, x, target=model(x).argmax(dim=1), bounds=(0, 1)).max()
        < 0.5
    )
