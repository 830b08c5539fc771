import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from captum.attr import NoiseTunnel

from captum_mip import MaximalInvariantPerturbation
from tests.helpers import assert_same_map, attribute, explain, seeded


def test_a_rival_gives_the_answer_of_the_two_classes_alone(digits):
    model, x = digits[0], digits[1][:3]
    order = model(x).argsort(dim=1, descending=True)
    found = explain(model, x, rival=order[:, 4], delta=1.0)
    for index, pair in enumerate(order[:, [0, 4]]):
        expected = explain(lambda z, pair=pair: model(z)[:, pair], x[index][None], delta=1.0)
        assert_same_map(found.attributions[index], expected.attributions[0])
        assert float(found.objective[index]) == pytest.approx(float(expected.objective), rel=0.02)
        assert found.rivals[index] == (int(pair[1]),)


@pytest.mark.parametrize("rival", [3, -4, "own", [0, 1], (0, 1), 0.5])
def test_a_rival_that_cannot_be_one_is_named(wine, rival):
    model, x = wine[0], wine[1][:3]
    with pytest.raises((TypeError, ValueError), match="rival"):
        attribute(model, x, rival=model(x).argmax(dim=1) if rival == "own" else rival)


@pytest.mark.parametrize(
    "wrap, unwrap",
    [
        (lambda y: y, lambda y: y),
        (lambda y: {"loss": y.sum(), "a": (y, None)}, lambda out: out["a"][0]),
        (lambda y: SimpleNamespace(a=y), lambda out: out.a),
        (lambda y: [{"a": e} for e in y], lambda out: torch.stack([e["a"] for e in out])),
    ],
    ids=["tensor", "dict", "object", "list of dicts"],
)
@pytest.mark.parametrize("size", [None, 2])
def test_a_function_gets_the_raw_output_and_its_original_row_for_row(wine, wrap, unwrap, size):
    def keep(output, original):
        drift = (unwrap(output) - unwrap(original))[:, 1]
        return torch.stack([0.5 + drift, 0.5 - drift], dim=1)

    model, x = wine[0], wine[1][:3]
    mip = MaximalInvariantPerturbation(lambda z: wrap(model(z)), keep=keep)
    found = mip.explain(x, internal_batch_size=size, refine=False)
    expected = MaximalInvariantPerturbation(model, tolerance=0.5).explain(x, 1, refine=False)
    assert_same_map(found.attributions, expected.attributions)
    assert_same_map(found.lower, expected.lower)


@pytest.mark.parametrize("keep", [lambda y, _: y[:, 0] > 0, lambda y, _: y.sum(), lambda y, _: 1.0])
def test_a_function_that_returns_no_margins_is_named(keep):
    with pytest.raises(TypeError, match=r"keep must return.*\[N, k\]"):
        MaximalInvariantPerturbation(lambda z: z, keep=keep).attribute(seeded(3, 4))


def test_the_manuals_new_condition_works():
    manual = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    mip = MaximalInvariantPerturbation(lambda z: z, keep=names["LeadsBy"](1.0))
    found = mip.explain(torch.tensor([[3.0, 0.0]]), delta=5.0)
    assert float(found.lower[0, 0] - found.upper[0, 1]) == pytest.approx(1.0, abs=0.1)


def test_each_examples_rival_is_repeated_in_a_tunnel(digits):
    model, x = digits[0], digits[1][:3]
    mip, rival = MaximalInvariantPerturbation(model), model(x).argmin(dim=1)
    found = NoiseTunnel(mip).attribute(x, nt_samples=2, stdevs=0.0, rival=rival)
    assert_same_map(found, mip.attribute(x, rival=rival))
