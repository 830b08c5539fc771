"""How an output is read does not depend on its values."""

import math

import pytest
import torch
from torch import nn

from captum_mip import MaximalInvariantPerturbation as MIP
from tests.helpers import assert_same_map, attribute, explain, seeded


def filled(y):
    output = torch.zeros(len(y), 3)
    for column in range(3):
        output[:, column] = y[:, column].sigmoid()
    return output


LABELS = {
    "plain": torch.sigmoid,
    "cat": lambda y: torch.cat([part.sigmoid() for part in y.split(1, dim=1)], dim=1),
    "stack": lambda y: torch.stack([column.sigmoid() for column in y.T], dim=1),
    "first head": lambda y: (y.sigmoid(), (2 - y).sigmoid())[0],
    "filled": filled,
    "logsigmoid": nn.functional.logsigmoid,
    "double": lambda y: y.sigmoid().double()[:, None].squeeze(1),
}
CLASSES = {
    "logits": lambda y: y,
    "softmax": lambda y: y.softmax(1),
    "log_softmax": lambda y: y.log_softmax(1),
    "exp": lambda y: y.log_softmax(1).exp(),
    "log": lambda y: y.softmax(1).log(),
    "transposed": lambda y: y.T.softmax(0).T,
}


@pytest.mark.parametrize("name", [*LABELS, *CLASSES])
@pytest.mark.parametrize("seed", range(4))
def test_the_reading_depends_on_neither_the_values_nor_the_logits_offset_and_scale(name, seed):
    weights = seeded(4, 3, seed=seed)
    x = seeded(3, 4, seed=seed + 10) * 10.0 ** (seed - 2)
    options = {"delta": 1.0, "n_samples": 0, "refine": False}
    for scale, offset in ((1e-3, 1 / 3), (1.0, 0.0), (40.0, -3.0)):

        def logits(z, scale=scale, offset=offset):
            return scale * (z @ weights) + offset

        finish = {**LABELS, **CLASSES}[name]
        found = explain(lambda z, f=finish, g=logits: f(g(z)), x, **options)
        said = {"threshold": 0} if name in LABELS else {"output": "logits"}
        expected = MIP(logits, **said).explain(x, **options)
        assert torch.equal(found.target, expected.target)
        assert_same_map(found.upper - found.lower, expected.upper - expected.lower, 0.02)


def test_sigmoids_that_happen_to_sum_to_one_stay_labels():
    scores = attribute(LABELS["cat"], torch.tensor([[12.0, -12.0, -11.0]]), 0)
    assert scores[0, 0] > 0 and (scores[0, 1:] == 0).all()


def test_one_raw_value_is_ranked_but_gets_no_box_until_it_is_named():
    def price(z):
        return 300 + z @ torch.tensor([100.0, -200.0, 0.0])

    x = torch.ones(1, 3)
    scores = attribute(price, x)[0]
    assert scores[1] > scores[0] > scores[2] == 0
    assert_same_map(attribute(lambda z: price(z) - 200.5, x)[0], scores)
    with pytest.raises(ValueError, match="threshold=0 for a logit, or tolerance"):
        explain(price, x, refine=True)
    found = MIP(price, tolerance=5).explain(x, refine=True)
    assert price(torch.tensor([[found.upper[0, 0], found.lower[0, 1], 0]])) <= 205


@pytest.mark.parametrize("n_classes", [2, 3, 40])
@pytest.mark.parametrize("name, threshold", [("log_softmax", 0.8), ("exp", 0.8), ("log", -0.2231)])
def test_a_threshold_after_a_log_softmax_is_a_probability(n_classes, name, threshold):
    x = torch.zeros(1, n_classes).index_fill(1, torch.tensor(0), 30.0)
    mip = MIP(CLASSES[name], threshold=threshold)
    for refine, most in ((True, 1), ("tested", 0.999)):
        found = mip.explain(x, 0, delta=40.0, refine=refine)
        worst = torch.cat([found.lower[:, :1], found.upper[:, 1:]], dim=1)
        assert 0.7999 <= worst.softmax(1)[0, 0] <= most and found.lower[0, 0] < 29.9


def test_one_column_of_a_softmax_keeps_its_gradient_when_it_saturates(wine):
    model, x = wine[0], wine[1][:4]
    found = MIP(lambda z: (50 * model(z)).softmax(1)[:, 1], threshold=0.5).attribute(x)
    assert_same_map(found, MIP(lambda z: (50 * model(z)).softmax(1), threshold=0.5).attribute(x, 1))
    assert (found.amax(dim=1) > 0).all()


@pytest.mark.parametrize("logit", [3.0, 0.5])
@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_model_is_read_as_the_plain_one(logit, last, fullgraph):
    model = nn.Sequential(nn.Linear(2, 1), last).eval()
    model[0].load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.zeros(1)})
    torch.compiler.reset()
    x = torch.full((1, 2), logit / 3)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=fullgraph)
    assert_same_map(attribute(compiled, x), attribute(model, x))


@pytest.mark.parametrize("value", [0.3, 2.0, 30.0])
def test_a_probability_beside_its_complement_is_two_classes(value):
    def both(z):
        chance = (8 * z[:, 0]).sigmoid()
        return torch.stack([1 - chance, chance], dim=1)

    found = explain(both, torch.tensor([[value, 1.0]]), delta=50.0, refine=True)
    assert found.target == 1 and 0 <= found.lower[0, 0] < 0.05 * value


@pytest.mark.parametrize("finish", [CLASSES["logits"], CLASSES["softmax"]])
def test_a_masked_class_is_no_rival(digits, finish):
    model, x = digits[0], digits[1][:3]
    found = explain(lambda z: finish(model(z).index_fill(1, torch.tensor(9), -math.inf)), x)
    expected = explain(lambda z: model(z)[:, :9], x)
    assert_same_map(found.attributions, expected.attributions, 0.01)
    assert_same_map(found.lower, expected.lower, 0.01)


def test_a_fine_output_is_not_rounded_to_the_inputs_type():
    mip = MIP(lambda z: z.double()[:, 0] + 1.7e9, threshold=1.7e9 - 3)
    found = mip.explain(torch.zeros(1, 1), delta=10.0, refine=False)
    assert float(found.lower) == pytest.approx(-3)


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: 1 / (1 + (-y).exp()),
        lambda y: (y.sigmoid() + (2 * y).sigmoid()) / 2,
        lambda y: y.sigmoid().clamp(1e-3, 0.999),
    ],
)
@pytest.mark.parametrize("size", [0.01, 3.0])
def test_what_may_be_labels_is_asked_about_and_output_settles_it(finish, size):
    x = size * seeded(2, 3).clamp(-1, 1)
    with pytest.raises(ValueError, match="output='logits', 'softmax' or 'sigmoid'"):
        attribute(finish, x, 1)
    scores = MIP(finish, output="sigmoid").attribute(x, 1)
    assert (scores[:, 1] > 0).all() and (scores[:, [0, 2]] == 0).all()


def test_a_gate_does_not_make_logits_labels():
    x = seeded(2, 3)
    assert attribute(lambda z: z * z.flip(1).sigmoid(), x).any()


def test_a_wrong_name_for_output_is_refused():
    with pytest.raises(ValueError, match="output must be one of"):
        MIP(torch.relu, output="probabilities")
