import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch

from captum_mip import range_table
from captum_mip.plots import plot_curves, plot_ranges
from tests.helpers import explain, seeded

NAMES = ["price in $ or $\\oops", "_age"]


@pytest.fixture(params=[False, "tested", None], ids=["linearised", "tested", "proved"])
def result(request):
    x, weights = torch.tensor([[9000.0, 30.0], [5000.0, 40.0]]), torch.tensor([1e-3, 0.01])
    scale = pd.Series([1000.0, 10.0])
    yield explain(lambda z: z @ weights - 4, x, 1, scale=scale, delta=2, refine=request.param)
    plt.close("all")


def test_the_table_is_in_the_users_units_and_says_its_kind(result):
    table = range_table(result, pd.Index(NAMES), example=1)
    frame = table.to_frame()
    assert frame.loc["_age", ["value", "lower", "upper"]].tolist() == [40, 20, 60]
    assert frame["lower"].iloc[0] == pytest.approx(3800, rel=0.01)
    word = result.guarantee[1]
    assert word in str(table) and frame["box"].str.contains(word).all()
    assert ("counterexample" in frame) == result.refined


def test_the_plot_keeps_names_as_text_and_says_its_kind(result):
    _, ax = plt.subplots()
    assert plot_ranges(result, NAMES, 1, ax=ax) is ax
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == f"{NAMES[0]} = 5000"
    assert result.box_kind in ax.get_title()
    assert ax.patches[1].get_width() == pytest.approx(4)


@pytest.mark.parametrize(
    "arguments, name",
    [
        ({"feature_names": ["one"]}, "feature_names"),
        ({"feature_names": "ab"}, "feature_names"),
        ({"example": 2}, "example"),
    ],
)
def test_bad_arguments_are_named(result, arguments, name):
    with pytest.raises((TypeError, ValueError), match=name):
        range_table(result, **arguments)


def test_curves_differ_without_colour_and_keep_their_names():
    changed = torch.tensor([[False, True], [True, True]])
    ax = plot_curves(dict.fromkeys(NAMES, changed), shares=[0.2, 0.6])
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().texts] == [f"{n} (0.75)" for n in NAMES]
    assert ax.lines[0].get_ydata().tolist() == [0.5, 1.0]
    assert ax.lines[0].get_marker() != ax.lines[1].get_marker()


def test_a_range_shows_beside_a_large_value():
    x = torch.tensor([[1.6e9]], dtype=torch.float64)
    table = range_table(explain(lambda z: z[:, 0] - 1.6e9 + 100, x, 1, delta=150, refine=False))
    assert "1599999900      1600000150" in str(table)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("seed", range(5))
def test_printed_ends_lie_inside_the_box_and_apart(dtype, seed):
    sizes = 10.0 ** torch.tensor([-9, -2, 0, 3, 9, 18])
    x = (seeded(1, 6, seed=seed) * sizes).to(dtype)
    scale = sizes * 10 ** (-1 - seeded(6, seed=seed + 9).abs())
    result = explain(lambda z: z / sizes, x, scale=scale, refine=False)
    for index, line in enumerate(str(range_table(result)).splitlines()[2:]):
        _, value, lower, upper, _ = torch.tensor([*map(float, line.split())], dtype=dtype)
        assert result.lower[0, index] <= lower <= value <= upper <= result.upper[0, index]
        assert upper - lower >= 0.97 * (result.upper - result.lower)[0, index]
