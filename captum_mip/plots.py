"""Ranges and curves. Shape and line style carry the meaning, so colour is never needed."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from captum_mip._api.explanation import Explanation
from captum_mip._checks import as_tensor, whole_number
from captum_mip.metrics import SHARES
from captum_mip.ranges import range_table

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "osD^vP<>X*hp"
_LINES = ("-", "--", "-.", ":")


def plot_ranges(
    explanation: Explanation[Any],
    feature_names: Iterable[object] | None = None,
    example: int = 0,
    *,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw how far each feature of one example may move, highest score first.

    Bars are as long as the movement in units of ``scale``, and their ends are labelled in
    the feature's own units. A linearised box is hatched.

    Args:
        explanation: As in :func:`~captum_mip.range_table`, as are ``feature_names`` and
            ``example``.
        max_features: The most features to draw.
        ax: The axes to draw on; new ones by default.
    """
    table = range_table(explanation, feature_names, example)
    value, lower, upper, score = (
        np.array(table.columns[name]) for name in ("value", "lower", "upper", "score")
    )
    count = whole_number("max_features", max_features, least=1)
    shown = np.argsort(-np.abs(score), kind="stable")[:count]
    unit = np.array(table.units)
    unit[unit == 0] = 1
    left, right = ((lower - value) / unit)[shown], ((upper - value) / unit)[shown]
    if ax is None:
        _, ax = plt.subplots(figsize=(7.5, 1.4 + 0.3 * len(shown)), layout="constrained")
    rows = range(len(shown))
    hatch = "///" if table.guarantee == "linearised" else None
    ax.barh(rows, right - left, 0.6, left, color="#9ecae1", edgecolor="#0072B2", hatch=hatch)
    ax.axvline(0, color="black", linewidth=1)
    for row, feature, start, end in zip(rows, shown, left, right, strict=True):
        ax.text(
            start, row, table.cell("lower", feature) + " ", ha="right", va="center", size="small"
        )
        ax.text(end, row, " " + table.cell("upper", feature), ha="left", va="center", size="small")
    labels = [f"{table.features[feature]} = {table.cell('value', feature)}" for feature in shown]
    ax.set_yticks(rows, labels, parse_math=False, usetex=False)
    reach = 1.5 * (max(-left.min(), right.max()) or 1.0)
    ax.set(xlim=(-reach, reach), ylim=(len(shown) - 0.4, -0.6))
    ax.set_xlabel("Movement" + (", in units of scale" if (unit != 1).any() else ""))
    part = f"\n{len(shown)} of {len(score)} features" if len(shown) < len(score) else ""
    ax.set_title(f"Ranges for target {table.target} ({table.box_kind}){part}", size="medium")
    return ax


def plot_curves(
    curves: Mapping[str, Tensor], shares: Sequence[float] = SHARES, *, ax: Axes | None = None
) -> Axes:
    """Draw masking curves, each named in the legend with its mean.

    Args:
        curves: By method name, the result of :func:`~captum_mip.metrics.masking_curve`.
        shares: The shares that were masked.
        ax: The axes to draw on; new ones by default.
    """
    means = {name: _mean_curve(name, changed, len(shares)) for name, changed in curves.items()}
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    lines = [
        ax.plot(shares, mean, color=colour, marker=marker, linestyle=style, markersize=5)[0]
        for mean, colour, marker, style in zip(
            means.values(), cycle(_COLOURS), cycle(_MARKERS), cycle(_LINES)
        )
    ]
    labels = [f"{name} ({mean.mean():.2f})" for name, mean in means.items()]
    # Placeholders first: matplotlib hides a label that starts with an underscore.
    legend = ax.legend(lines, ["-"] * len(lines), fontsize="small", handlelength=3)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
    ax.set(xlabel="Features masked", ylabel="Examples whose class changed", ylim=(-0.02, 1.02))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _mean_curve(name: str, changed: Tensor, n_shares: int) -> np.ndarray:
    values = as_tensor("curves", changed).cpu().double()
    if values.dim() not in (1, 2) or values.shape[-1] != n_shares:
        raise ValueError(
            f"curves must have one column per share ({n_shares}); found shape "
            f"{tuple(values.shape)} for {name!r}."
        )
    return values.reshape(-1, n_shares).mean(dim=0).numpy()
