"""Proved boxes: no point in them breaks the condition, and they are wide and balanced."""

import math
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from captum_mip import LayerMaximalInvariantPerturbation, patch_mask
from captum_mip import MaximalInvariantPerturbation as MIP
from captum_mip._boxes import growing
from captum_mip._rows.bounds.activations import CURVES, curve
from tests.breaking import breaks, lowest_margin, uniform_radius
from tests.helpers import assert_same_map, explain, script, seeded
from tests.networks import train


def normalised(norm):
    with torch.no_grad():
        for values in (norm.running_mean, norm.weight, norm.bias):
            values.normal_()
        norm.running_var.uniform_(0.5, 2)
    return norm.eval()


def in_place(y):
    y = y.clone()
    y[:, 0] *= -2
    y[:, 1].relu_()
    blank = torch.ones(len(y), 2, 4, 4)
    blank[:, :, ::2] += y[:, :, 1::2]
    return blank


# Each makes a function of [N, 2, 4, 4].
OPERATIONS = {
    "linear": lambda: nn.Linear(4, 3),
    "convolution": lambda: nn.Conv2d(2, 4, 3, 2, 1, groups=2, padding_mode="reflect"),
    "transposed": lambda: nn.ConvTranspose2d(2, 2, 2, stride=2),
    "convolution 1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(2, 2, 3, dilation=2)),
    "weights first": lambda: lambda y: seeded(3, 4) @ y,
    "constants": lambda: lambda y: 1 - (y - seeded(2, 1, 1)) / seeded(4).exp() * -0.5,
    "batch norm": lambda: normalised(nn.BatchNorm2d(2)),
    "average": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "adaptive average": lambda: nn.AdaptiveAvgPool2d(3),
    "mean": lambda: lambda y: y.mean(dim=2) + y.sum(dim=3),
    "max": lambda: nn.MaxPool2d(2),
    "padded max": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "max 1d": lambda: nn.Sequential(nn.Flatten(2), nn.MaxPool1d(3, 2, dilation=2)),
    "max 3d": lambda: lambda y: F.max_pool3d(y[:, None], 2),
    "adaptive max": lambda: nn.AdaptiveMaxPool2d((3, 1)),
    "amax": lambda: lambda y: y.amax(dim=(1, 2)) - y.max(dim=3).values[:, 0],
    "indexing": lambda: lambda y: y.transpose(1, 3)[:, [3, 0, 0], 1:].flip(2),
    "joining": lambda: lambda y: torch.cat([F.pad(y, (1, 0), value=2.0)[..., :4], y.relu()], 1),
    "residual": lambda: lambda y: y + (y @ seeded(4, 4)).relu(),
    "in place": lambda: in_place,
    "relu": lambda: nn.ReLU(inplace=True),
    "leaky": lambda: nn.LeakyReLU(0.2),
    "prelu": lambda: nn.PReLU(2),
    "relu6": lambda: lambda y: F.relu6(5 * y) + y.clamp(max=0.1) + y.abs(),
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "gelu tanh": lambda: nn.GELU("tanh"),
    "silu": nn.SiLU,
    "softmax": lambda: lambda y: y.softmax(dim=2) + y.log_softmax(dim=1) / 9,
}


def grid(found, example):
    """Corners, edges and the inside of a box of three features."""
    ends = zip(found.lower[example], found.upper[example], strict=True)
    points = torch.cartesian_prod(*(torch.linspace(low, high, 25) for low, high in ends))
    return points.clamp(found.lower[example], found.upper[example])


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("seed", range(2))
def test_no_point_of_a_proved_box_is_of_another_class(name, seed):
    torch.manual_seed(seed)
    first, operation = nn.Linear(3, 32), OPERATIONS[name]()
    last = nn.Linear(operation(torch.zeros(1, 2, 4, 4)).numel(), 3, bias=False)

    def model(z):
        return last(operation(2 * first(z).view(-1, 2, 4, 4)).flatten(1).tanh())

    x = seeded(2, 3, seed=seed)
    found = explain(model, x, delta=2.0)
    assert (
        found.guarantee == ("proved", "proved")
        and (found.lower < x).all()
        and (x < found.upper).all()
    )
    for example in range(2):
        assert (model(grid(found, example)).argmax(dim=1) == found.target[example]).all()
    assert not breaks(model, x, found.lower, found.upper, steps=20, restarts=3).any()
    # It is not proved for being tiny.
    is_whole = (found.upper - found.lower).amax(dim=1) > 1
    wider = x.lerp(found.lower, 12), x.lerp(found.upper, 12)
    assert (is_whole | breaks(model, x, *wider, steps=20, restarts=3)).all()


@pytest.mark.parametrize("name", CURVES)
def test_lines_enclose_each_curve(name):
    middle, half = 8 * seeded(400).double(), (3 * seeded(400, seed=1)).double().exp()
    low, high = middle - half, middle + half
    lines, (least, most) = curve(name).lines(low, high), curve(name).range(low, high)
    z = low.lerp(high, torch.linspace(0, 1, 2001).double()[:, None])
    values = CURVES[name](z)
    assert (lines.low_slope * z + lines.low_offset <= values).all() and (least <= values).all()
    assert (lines.high_slope * z + lines.high_offset >= values).all() and (most >= values).all()


@pytest.mark.parametrize(
    "finish, said, holds",
    [
        (lambda y: y.softmax(1), {}, lambda y, y0: y.argmax(1) == y0.argmax()),
        (
            lambda y: y.softmax(1),
            {"threshold": 0.3},
            lambda y, y0: (y[:, 1] > 0.3) == (y0[1] > 0.3),
        ),
        (lambda y: y.sigmoid(), {"threshold": 0.6}, lambda y, y0: (y[:, 1] > 0.6) == (y0[1] > 0.6)),
        (lambda y: y, {"threshold": 0.1}, lambda y, y0: (y[:, 1] > 0.1) == (y0[1] > 0.1)),
        *(
            (finish, {"tolerance": 0.05}, lambda y, y0: (y[:, 1] - y0[1]).abs() <= 0.05)
            for finish in (torch.clone, torch.sigmoid, nn.Softmax(1))
        ),
        (torch.clone, {"keep": lambda y, y0: y - y0 + 0.2}, lambda y, y0: (y >= y0 - 0.2).all(1)),
    ],
)
def test_every_condition_is_proved(finish, said, holds):
    def model(z):
        return finish((z @ seeded(3, 8)).relu() @ seeded(8, 4, seed=1) / 3)

    x = seeded(2, 3, seed=2)
    target = None if "keep" in said or not said else 1
    found = MIP(model, **said).explain(x, target, delta=3.0)
    assert found.guarantee == ("proved", "proved")
    for example in range(2):
        assert holds(model(grid(found, example)), model(x)[example]).all()
    assert not all(holds(model(found.counterexample[[i]]), model(x)[i]) for i in range(2))


def test_an_exact_check_confirms_the_boxes_which_beat_the_uniform_one():
    trained = train("wine", hidden=(16, 8), seed=1)
    model, x = trained.model, trained.held_out[:4]
    found = explain(model, x, delta=1.5)
    for lower, upper, own in zip(found.lower, found.upper, found.target.tolist(), strict=True):
        assert all(lowest_margin(model, lower, upper, own, j) >= -1e-6 for j in {0, 1, 2} - {own})
    sides = torch.cat([x - found.lower, found.upper - x], dim=1)
    assert (sides.log().mean(dim=1).exp() > 1.3 * uniform_radius(model, x, 1.5)).all()


def test_a_proved_box_comes_near_to_the_tested_one(wine):
    model, x = wine[0], wine[1][:8]
    proved, tested = (explain(model, x, delta=1.5, refine=refine) for refine in (None, "tested"))
    sides = [torch.cat([x - each.lower, each.upper - x]).log().mean() for each in (proved, tested)]
    assert (sides[0] - sides[1]).exp() > 0.8
    assert not breaks(model, x, proved.lower, proved.upper).any()


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_check_confirms_the_boxes_of_deep_random_networks(seed):
    torch.manual_seed(seed)
    hidden = [layer for n in (6, 8, 8) for layer in (nn.Linear(n, 8), nn.ReLU())]
    model, x = nn.Sequential(*hidden, nn.Linear(8, 3)), seeded(2, 6, seed=seed)
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight)
    found = explain(model, x, delta=3.0)
    for lower, upper, own in zip(found.lower, found.upper, found.target.tolist(), strict=True):
        assert all(lowest_margin(model, lower, upper, own, j) >= -1e-6 for j in {0, 1, 2} - {own})


def test_a_relu_that_opens_while_the_box_is_tuned_does_not_stop_it():
    """Each ReLU is undecided from a width of its own on, and costs the margin nothing."""
    offsets = torch.linspace(0.2, 0.9, 8)

    def model(z):
        return 1 - z[:, 0] + 9 * ((z[:, 1:] + offsets).relu() - z[:, 1:] - offsets).sum(dim=1)

    with mock.patch.object(growing, "MOST_VALUES", 0):
        found = MIP(model, threshold=0).explain(torch.zeros(1, 2), delta=1.0)
    assert found.upper[0, 0] > 0.98 and found.lower[0, 1] < -0.85


@pytest.mark.parametrize("refine", [None, "tested"])
def test_nearly_equal_features_get_nearly_equal_ranges(refine):
    mip = MIP(lambda z: 1 + z[:, 0] + 1.01 * z[:, 1], threshold=0)
    found = mip.explain(torch.zeros(1, 2), delta=1, refine=refine)
    torch.testing.assert_close(found.lower, torch.tensor([[-0.5, -0.495]]), atol=0.02, rtol=0)
    assert found.upper.tolist() == [[1, 1]]


@pytest.mark.parametrize("refine", [None, "tested"])
def test_a_tie_takes_only_the_sides_that_it_must(refine):
    x = torch.tensor([[1.0, 1.0, -3.0]])
    found = explain(lambda z: z, x, delta=1.0, refine=refine)
    assert found.guarantee == (refine or "proved",)
    assert found.lower.tolist() == [[1, 0, -4]] and found.upper.tolist() == [[2, 1, -2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_proof_allows_for_rounding(dtype):
    offset = 1 / torch.finfo(dtype).eps / 16

    def model(z):
        return (z[:, 0] + offset) - offset

    found = MIP(model, threshold=0.0).explain(torch.ones(1, 1, dtype=dtype), delta=2.0)
    assert found.guarantee == ("proved",) and 0 < model(found.lower) < 1


def test_hooks_masks_tuples_and_arguments_are_part_of_the_proof(cnn):
    model, x = cnn[0], cnn[1][:2]
    gain = torch.tensor([1.0, 3.0]).view(2, 1, 1, 1)
    with model[0].register_forward_hook(lambda _, __, output: 0.5 - output):
        found = explain(
            lambda a, b, gain: model(torch.cat([a, b], dim=2) * gain),
            x.chunk(2, dim=2),
            feature_mask=patch_mask(x, 2).chunk(2, dim=2),
            additional_forward_args=gain,
            bounds=(0, 1),
        )
        lower, upper = torch.cat(found.lower, dim=2), torch.cat(found.upper, dim=2)
        assert found.guarantee == ("proved", "proved") and lower.min() == 0 and upper.max() <= 1
        assert not breaks(model, x * gain, lower * gain, upper * gain).any()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_layer_and_torchscript_are_proved(wine):
    model, x = wine[0], wine[1][:1]
    assert LayerMaximalInvariantPerturbation(model, model[0]).explain(x).guarantee == ("proved",)
    torch.testing.assert_close(explain(script(model), x).lower, explain(model, x).lower)


@pytest.mark.parametrize(
    "model, reason",
    [
        (lambda z: z if z.sum() < 99 else -z, "branches on a value"),
        (lambda z: z if z.detach().tolist()[0][0] < 99 else -z, "branches on a value"),
        (lambda z: z * (1 if z.detach().numpy().max() < 99 else 2), "branches on a value"),
        (lambda z: z.where(z < 99, -z), "compares"),
        (lambda z: z * z.abs(), "multiplies two values"),
        (lambda z: F.layer_norm(z, (3,)), "layer_norm"),
        (lambda z: z.repeat(1, 6000).relu()[:, :3], "18,000 nonlinear units"),
    ],
)
def test_what_cannot_be_proved_is_tested_and_says_why(model, reason):
    found = explain(model, torch.tensor([[2.0, 1.0, 0.0]]), delta=0.1)
    assert found.guarantee == ("tested",) and reason in found.reason[0] and found.refined


def test_a_batch_says_what_each_example_got(wine):
    model, x = wine[0], wine[1][:3]
    target = model(x).argmax(dim=1)
    target[1] = (target[1] + 1) % 3
    with pytest.warns(UserWarning, match="not the predicted class"):
        found = explain(model, x, target)
    assert found.guarantee == ("proved", "linearised", "proved") and not found.refined
    torch.testing.assert_close(found.lower[2:], explain(model, x[2:]).lower, atol=0.05, rtol=0)
    assert explain(model, x, penalty=math.inf).guarantee == ("linearised",) * 3


@pytest.mark.parametrize("bounds", [None, (-10, 10)])
def test_the_default_delta_is_sensible_where_the_model_saturates(bounds):
    found = MIP(lambda z: z.tanh().sum(dim=1), threshold=0).explain(
        torch.tensor([[8.0, 5.0]]), bounds=bounds
    )
    assert found.lower.max() < 4 and found.upper.max() < 100


def test_a_batch_gets_the_boxes_of_its_examples_and_names_the_rivals_that_bind(digits):
    model, x = digits[0], digits[1][:12]
    batch = explain(model, x, delta=1.5)
    assert all(batch.rivals)
    for index in range(4):
        assert_same_map(batch.upper[index], explain(model, x[index][None], delta=1.5).upper[0])
