"""Every interface gives on an accelerator what it gives on the CPU."""

import copy
from functools import partial

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from captum.attr import NoiseTunnel
from captum.metrics import sensitivity_max
from torch import nn

from captum_mip import (
    LayerMaximalInvariantPerturbation,
    MaximalInvariantPerturbation,
    TableExplainer,
    patch_mask,
    plots,
)
from captum_mip.conditions import Similar, TopK
from captum_mip.metrics import masking_curve
from captum_mip.ranges import range_table
from tests import pretend
from tests.helpers import DEVICES, assert_same_map, attribute, explain, seeded
from tests.networks import fit

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def both(device, call, model, *tensors):
    """The result on the device, and that on the CPU."""
    moved = copy.deepcopy(model).to(device), *(tensor.to(device) for tensor in tensors)
    with torch.device(device):
        call(*moved)  # The device may also be torch's default.
    return call(*moved), call(model, *tensors)


def waits(device, call, *batches):
    if device != pretend.NAME:
        pytest.skip("only the stand-in counts its waits")
    counts = []
    for batch in batches:
        pretend.waits.clear()
        call(batch.to(device))
        counts.append(len(pretend.waits))
    return counts


def assert_alike(device, call, model, *tensors):
    found, expected = both(device, call, model, *tensors)
    assert found.device.type == device
    assert_same_map(found.cpu(), expected, 2e-2)


# Masks, baselines and targets are left on the CPU, as users leave them.
@pytest.mark.parametrize(
    ("meaning", "options"),
    [
        ({}, {}),
        ({}, {"signed": True}),
        ({}, {"baselines": seeded(5, 64), "signed": True}),
        ({}, {"feature_mask": torch.arange(64) // 2, "bounds": (-99, 99), "scale": 2.0}),
        ({}, {"delta": 0.1, "penalty": 1.0, "smoothing": "each"}),
        ({}, {"target": torch.tensor([0, 1, 2]), "rival": [3, 4, 5]}),
        ({}, {"internal_batch_size": 2}),
        ({"gradients": False}, {}),
        ({"gradients": False}, {"delta": 0.2}),
        ({"keep": TopK(3)}, {}),
        ({"keep": Similar(0.9)}, {}),
        ({"keep": lambda output, original: 1 - (output - original).abs()}, {}),
        ({"tolerance": 0.5}, {"target": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:target is not the predicted class")
def test_a_map_of_rows(many_classes, device, meaning, options):
    def call(model, x):
        return MaximalInvariantPerturbation(model, **meaning).attribute(x, **options)

    assert_alike(device, call, many_classes[0], many_classes[1][:3])


@pytest.mark.parametrize("options", [lambda x: {}, lambda x: {"feature_mask": patch_mask(x, 2)}])
def test_a_map_of_images(cnn, device, options):
    assert_alike(device, lambda model, x: attribute(model, x, **options(x)), cnn[0], cnn[1][:3])


def test_a_map_of_tokens(device):
    torch.manual_seed(0)
    ids = torch.randint(1, 20, (200, 6))
    model = nn.Sequential(nn.Embedding(20, 8), nn.Flatten(), nn.Tanh(), nn.Linear(48, 2))
    model = fit(model, ids, ids[:, 2] % 2, steps=50)

    def through_the_layer(model, ids):
        return LayerMaximalInvariantPerturbation(model, model[0]).attribute(ids)

    def swapped(model, ids):
        return MaximalInvariantPerturbation(model, gradients=False).attribute(ids, baselines=0)

    for call in (through_the_layer, swapped):
        assert_alike(device, call, model, ids[:3])


@pytest.mark.parametrize(
    ("gradients", "refine", "guarantee"),
    [
        (True, None, "proved"),
        (True, "tested", "tested"),
        (True, False, "linearised"),
        (False, None, "sampled"),
    ],
)
@pytest.mark.parametrize("name", ["wine", "many_classes", "cnn"])
def test_a_box(request, name, device, gradients, refine, guarantee):
    model, x = request.getfixturevalue(name)

    def call(model, x):
        mip = MaximalInvariantPerturbation(lambda z: model(z).softmax(1), gradients=gradients)
        return mip.explain(x, refine=refine, bounds=(-9, 9))

    found, expected = both(device, call, model, x[:2])
    assert found.lower.device.type == device and set(found.guarantee) == {guarantee}
    widths = [float((each.upper - each.lower).mean()) for each in (found, expected)]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)


def test_ranges_print_and_plot(wine, device):
    found = explain(copy.deepcopy(wine[0]).to(device), wine[1][:1].to(device))
    assert "proved" in str(range_table(found))
    plots.plot_ranges(found)
    plt.close("all")


def test_a_frame(wine, device):
    frame = pd.DataFrame(wine[1].numpy()).assign(**{"12": lambda rows: rows.pop(12) > 0})
    frame = frame[[*range(12), "12"]]
    found, expected = both(device, lambda model: TableExplainer(model, frame), wine[0])
    scores = [torch.tensor(each.attribute(frame[:2]).to_numpy()) for each in (found, expected)]
    assert_same_map(*scores, 2e-2)
    assert "proved" in found.explain(frame[:1])[0].box_kind


def test_tunnel_and_metrics(cnn, device):
    model, x = copy.deepcopy(cnn[0]).to(device), cnn[1][:8].to(device)
    mip = MaximalInvariantPerturbation(model)
    scores = NoiseTunnel(mip).attribute(x, nt_samples=2, stdevs=0.01)
    assert sensitivity_max(mip.attribute, x, n_perturb_samples=2).isfinite().all()
    changes = [masking_curve(model, x, scores, fill=0, highest_first=h) for h in (False, True)]
    assert changes[0].sum() < changes[1].sum()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(wine, device, dtype):
    model, x = copy.deepcopy(wine[0]).to(device), wine[1][:3].to(device)
    half, expected = copy.deepcopy(wine[0]).to(device, dtype), attribute(model, x)
    with torch.autocast(device, dtype):
        assert_same_map(attribute(model, x), expected, 0.1)
    assert_same_map(attribute(half, x.to(dtype)).float(), expected, 0.1)


def test_the_device_as_torchs_default(cnn, device):
    model, x = copy.deepcopy(cnn[0]).to(device), cnn[1][:2].to(device)
    expected = explain(model, x)
    with torch.device(device):
        found = explain(lambda z: model(z) * torch.ones(10), x)
    assert_same_map(found.attributions, expected.attributions)
    assert_same_map(found.upper, expected.upper)


@pytest.mark.parametrize(
    ("gradients", "options"),
    [
        (True, None),
        (True, {}),
        (True, {"refine": "tested"}),
        (True, {"refine": False}),
        (True, {"delta": 0.1, "penalty": 1.0, "smoothing": "each"}),
        (False, None),
        (False, {}),
    ],
)
@pytest.mark.parametrize("name", ["wine", "many_classes", "cnn"])
def test_the_waits_do_not_grow_with_the_examples_of_a_block(
    request, name, device, gradients, options
):
    model, x = request.getfixturevalue(name)
    mip = MaximalInvariantPerturbation(copy.deepcopy(model).to(device), gradients=gradients)
    call = mip.attribute if options is None else partial(mip.explain, **options)
    # The hardest example sets the number of rounds, so both batches hold the same ones.
    counts = waits(device, call, x[:2], x[:2].repeat(3, 1, *[1] * (x.dim() - 2)))
    assert 0 < counts[1] <= counts[0]


def test_a_map_waits_as_often_for_sixteen_examples_as_for_two(many_classes, cnn, device):
    for model, x in (many_classes, cnn):
        counts = waits(device, partial(attribute, copy.deepcopy(model).to(device)), x[:2], x[:16])
        assert 0 < counts[0] == counts[1]
