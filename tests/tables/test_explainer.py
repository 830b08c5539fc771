"""Frames as people have them."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

from captum_mip import RangeTable, TableExplainer, plots
from captum_mip._boxes import holding, proved
from tests.networks import fit

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "port": RNG.choice(["S", "C", "Q"], 300, p=[0.6, 0.3, 0.1]),
        "kin": RNG.integers(0, 7, 300),
        "fare": RNG.uniform(5, 100, 300),
        "crew": RNG.random(300) < 0.3,
    }
)
ROW = pd.DataFrame({"port": ["S"], "kin": [1], "fare": [20.0], "crew": [False]}, index=["Ann"])


def rule(rows):
    """Holds at ports other than Q, with up to two kin."""
    holds = ((rows["port"] != "Q") & (rows["kin"] <= 2)).to_numpy(float, na_value=1)
    return np.column_stack([1 - holds, holds])


def test_the_table_reads_as_the_rule_does():
    (table,) = TableExplainer(rule, PEOPLE).explain(ROW)
    assert isinstance(table, RangeTable) and "99.9%" in table.box_kind
    assert "port: S or C" in str(table) and "kin: 0 to 2" in str(table)
    frame = table.to_frame()
    assert list(frame) == [
        "value",
        "lower",
        "upper",
        "allowed",
        "alone_lower",
        "alone_upper",
        "score",
        "box",
    ]
    assert frame.loc["fare", ["lower", "upper"]].tolist() == [PEOPLE.fare.min(), PEOPLE.fare.max()]
    assert frame.allowed["crew"] == [False, True] and frame.score["fare"] == 0 < frame.score["port"]


def test_a_pipeline_sees_only_real_rows_and_its_boxes_keep_their_promise():
    labels = (PEOPLE.fare / 30 - PEOPLE.kin / 2 + (PEOPLE.port == "C") > 0.5).astype(int)
    first = make_column_transformer((OneHotEncoder(), ["port"]), remainder="passthrough")
    model = make_pipeline(first, HistGradientBoostingClassifier(max_iter=20)).fit(PEOPLE, labels)
    seen = []
    explainer = TableExplainer(lambda rows: seen.append(rows) or model.predict_proba(rows), PEOPLE)
    for table in explainer.explain(PEOPLE[:4]):
        box = table.to_frame()
        points = {name: RNG.choice(box.allowed[name], 20_000) for name in ("port", "crew")}
        points["kin"] = RNG.integers(box.lower["kin"], box.upper["kin"] + 1, 20_000)
        points["fare"] = RNG.uniform(box.lower["fare"], box.upper["fare"], 20_000)
        assert (model.predict(pd.DataFrame(points)[PEOPLE.columns]) != table.target).mean() <= 1e-3
        assert box.alone_lower["fare"] <= box.lower["fare"] < box.upper["fare"]
    seen = pd.concat(seen)
    assert seen.dtypes.equals(PEOPLE.dtypes) and set(seen.port) == {"S", "C", "Q"}
    assert (
        seen.kin.between(0, 6).all() and seen.fare.between(*PEOPLE.fare.agg(["min", "max"])).all()
    )


@pytest.mark.parametrize("drop_first", [False, True])
def test_a_one_hot_network_is_proved_over_every_combination(drop_first):
    frame = pd.get_dummies(PEOPLE, drop_first=drop_first)
    ports = [name for name in frame if name.startswith("port")]
    x, seen = torch.tensor(frame.to_numpy(float)).float(), []
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.BatchNorm1d(x.shape[1]), nn.Linear(x.shape[1], 8), nn.ReLU(), nn.Linear(8, 2)
    )
    fit(model, x, (x[:, 1] / 30 - x[:, 0] / 2 + x[:, -1] > 0.5).long(), steps=60)
    model.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    tables = TableExplainer(model, frame, {"port": ports}).explain(frame[:6])
    marks = torch.cat(seen)[:, 3:]
    assert ((marks == 0) | (marks == 1)).all() and marks.sum(dim=1).max() == 1
    for table in tables:
        box = table.to_frame()
        numbers = torch.cartesian_prod(
            torch.arange(box.lower["kin"], box.upper["kin"] + 1).float(),
            torch.linspace(box.lower["fare"], box.upper["fare"], 30),
            torch.tensor(box.allowed["crew"]).float(),
        )
        for port in box.allowed["port"]:
            hot = torch.tensor([float(port == name) for name in ports]).expand(len(numbers), -1)
            assert (model(torch.cat([numbers, hot], dim=1)).argmax(dim=1) == table.target).all()
        assert table.guarantee == "proved" and box.upper["fare"] > box.lower["fare"]
    assert max(len(table.to_frame().allowed["port"]) for table in tables) > 1


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"port": "category", "kin": "uint8"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.set_axis([("a", 1)] * len(frame)),
    ],
)
@pytest.mark.parametrize(
    "present",
    [lambda row: row.assign(name="x")[["name", *row.columns[::-1]]], lambda row: row.iloc[0]],
)
def test_other_types_orders_and_indexes_give_the_same_result(change, present):
    clean, other = TableExplainer(rule, PEOPLE), TableExplainer(rule, change(PEOPLE))
    assert str(other.explain(present(change(ROW)))[0]) == str(clean.explain(ROW)[0])
    np.testing.assert_array_equal(other.attribute(present(ROW)), clean.attribute(ROW))


def test_missing_constant_and_new_values_stay_with_their_own_row():
    reference = PEOPLE.assign(ship="one", deck=3, kin=PEOPLE.kin.mask(PEOPLE.fare > 90))
    rows = pd.concat([ROW] * 3).assign(
        ship="one", deck=3, port=["X", None, "S"], fare=[20, np.nan, 500]
    )
    explainer = TableExplainer(rule, reference)
    first, second, third = map(str, explainer.explain(rows))
    assert "port: X, S or C" in first and "ship: one" in first and "deck: 3 " in first
    assert (
        "port: missing, S or C" in second and "fare: missing" in second and "kin: 0 to 2" in second
    )
    assert "port: S or C" in third and " to 500 " in third
    assert third == str(explainer.explain(rows[2:])[0])
    assert explainer.attribute(rows).index.equals(rows.index)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_dates_move_in_days(zone):
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=90, tz=zone)})
    (table,) = TableExplainer(lambda rows: 2.5 - rows.day.dt.month, days, threshold=0).explain(
        days[5:6]
    )
    assert "day: 2020-01-01" in str(table) and table.to_frame().upper["day"] == days.day[59]


@pytest.mark.parametrize(
    "rows, message",
    [
        (ROW.drop(columns="kin"), "lacks the column 'kin'"),
        (ROW.assign(fare="cheap"), "'fare' must hold numbers"),
        (ROW.assign(fare=np.inf), "'fare' holds an infinite"),
        (ROW.assign(kin=1.5), "'kin' moves in whole steps"),
        (ROW.assign(crew="no"), "'crew' must hold True or False"),
        (pd.concat([ROW, ROW.kin], axis=1), "'kin' twice"),
        (ROW.to_numpy(), "pandas frame"),
    ],
)
def test_a_column_that_does_not_fit_is_named(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TableExplainer(rule, PEOPLE).explain(rows)


def test_a_model_that_does_not_fit_is_named():
    with pytest.raises(TypeError, match="predict_proba"):
        TableExplainer(HistGradientBoostingClassifier(), PEOPLE)
    with pytest.raises(ValueError, match="'port' holds text.*one_hot"):
        TableExplainer(nn.Linear(4, 2), PEOPLE).attribute(ROW)
    with pytest.raises(ValueError, match="predict_proba"):
        TableExplainer(lambda rows: rows.kin.to_numpy(), PEOPLE).attribute(ROW)


def test_names_stay_text_in_a_notebook_and_in_plots(capsys):
    name = "<b>$\\oops$"
    reference = PEOPLE.assign(**{name: [name, "b"] * 150})
    explainer = TableExplainer(rule, reference)
    (table,) = explainer.explain(reference[:1], show_progress=True)
    assert "<b>" not in table._repr_html_() and "&lt;b&gt;" in table._repr_html_()
    assert "1/1" in capsys.readouterr().err
    for ax in (plots.plot_ranges(table), plots.plot_importance(explainer.attribute(reference[:9]))):
        ax.figure.canvas.draw()
        assert any(label.get_text().startswith(name) for label in ax.get_yticklabels())
    plt.close("all")


def test_the_package_imports_without_pandas():
    code = "import sys; sys.modules['pandas'] = None; from captum_mip import TableExplainer, plots"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_rows_share_calls_and_get_the_boxes_that_they_get_alone():
    calls = []

    def model(rows):
        calls.append(len(rows))
        return (3 - rows["kin"] / 2 - rows["fare"] / 40).to_numpy()

    table = TableExplainer(model, PEOPLE, threshold=0)
    together, count = table.explain(PEOPLE[:8]), len(calls)
    for index, found in enumerate(together):
        ends = [
            each.to_frame()[["lower", "upper"]]
            for each in (found, *table.explain(PEOPLE[index : index + 1]))
        ]
        pd.testing.assert_frame_equal(*ends)
    assert count < (len(calls) - count) / 2


def test_a_row_on_a_split_does_not_close_the_other_columns():
    def model(rows):
        breaks = (rows["fare"] != 20) & (rows["port"] != "S") | (rows["fare"] > 20)
        return 0.5 - (breaks | (rows["fare"] < 20) & (rows["kin"] != 1)).to_numpy(float)

    frame = TableExplainer(model, PEOPLE, threshold=0).explain(ROW)[0].to_frame()
    assert frame.allowed["crew"] == [False, True]
    assert frame.upper["fare"] == pytest.approx(20)


def test_a_box_gives_up_the_side_that_holds_few_of_the_references_values():
    """Either column could be cut, and by volume the second would."""
    even = np.linspace(0, 1, 200)
    people = pd.DataFrame({"rare": even**40, "even": even[::-1]})
    table = TableExplainer(
        lambda rows: np.maximum(0.3 - rows.rare, 0.5 - rows.even).to_numpy(), people, threshold=0
    )
    upper = table.explain(pd.Series({"rare": 0.0, "even": 0.0}))[0].to_frame().upper
    assert upper["even"] == 1 and upper["rare"] <= 0.3


@pytest.mark.parametrize("spare", [0, 30])
def test_a_box_gives_up_a_rare_category_rather_than_many_numbers(spare):
    """Spare columns make the table too wide for branch and bound."""
    people = PEOPLE.assign(**{f"spare {n}": PEOPLE.fare for n in range(spare)})
    row = ROW.assign(**{f"spare {n}": 20.0 for n in range(spare)})

    def model(rows):
        return 0.5 - ((rows.port == "Q") & (rows.fare > 50)).to_numpy(float)

    frame = TableExplainer(model, people, threshold=0).explain(row)[0].to_frame()
    assert frame.allowed["port"] == ["S", "C"] and frame.upper["fare"] == PEOPLE.fare.max()


def test_a_search_that_gives_up_still_ends_in_a_box_that_holds(monkeypatch):
    monkeypatch.setattr("captum_mip._boxes.branching._MOST_SPLITS", 1)
    table = TableExplainer(
        lambda rows: (3 - rows.kin / 2 - rows.fare / 40).to_numpy(), PEOPLE, threshold=0
    )
    upper = table.explain(ROW)[0].to_frame().upper
    assert -0.01 < 3 - upper["kin"] / 2 - upper["fare"] / 40 < 0.5


def test_a_row_that_cannot_move_is_its_own_box():
    frame = TableExplainer(rule, ROW).explain(ROW)[0].to_frame()
    assert frame.allowed["port"] == ["S"] and frame.lower["kin"] == frame.upper["kin"] == 1


def test_rows_with_negative_values_are_proved_together(wine, monkeypatch):
    frame, batches = pd.DataFrame(wine[1].numpy()), []

    def prover(networks, *arguments):
        batches.append(len(networks))
        return proved.Prover(networks, *arguments)

    monkeypatch.setattr(holding, "Prover", prover)
    tables = TableExplainer(wine[0], frame).explain(frame[:8])
    assert (frame[:8] < 0).any(axis=None) and batches == [8]
    assert all(table.guarantee == "proved" for table in tables)
