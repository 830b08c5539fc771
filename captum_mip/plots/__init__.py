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
from captum_mip.plots._ranges import JOINT, PLAIN, draw_moves, draw_tracks, short
from captum_mip.ranges._frame import FrameTable
from captum_mip.ranges._table import RangeTable, checked_names, range_table

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "osD^vP<>X*hp"
_LINES = ("-", "--", "-.", ":")
_MOST_DOTS = 300


def plot_ranges(
    explanation: Explanation[Any] | RangeTable,
    feature_names: Iterable[object] | None = None,
    example: int = 0,
    *,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw how far each feature of one example may move, highest score first.

    For tensors, bars are as long as the movement in units of ``scale``, and their ends are
    labelled in the feature's own units. A linearised box is hatched. For a frame, each track
    spans what the reference shows, and the range of each feature alone lies behind the joint one.

    Args:
        explanation: A table of ranges, or as in :func:`~captum_mip.range_table`, as are
            ``feature_names`` and ``example``.
        max_features: The most features to draw.
        ax: The axes to draw on; new ones by default.
    """
    table = explanation
    if isinstance(table, list):
        raise TypeError(
            "explanation must be the table of one row, such as ranges[0]; found a list."
        )
    if not isinstance(table, RangeTable):
        table = range_table(table, feature_names, example)
    count = whole_number("max_features", max_features, least=1)
    shown = np.argsort(-np.abs(table.columns["score"]), kind="stable")[:count].tolist()
    if ax is None:
        width, line = (10, 0.36) if isinstance(table, FrameTable) else (7.5, 0.3)
        _, ax = plt.subplots(figsize=(width, 1.7 + line * len(shown)), layout="constrained")
    if isinstance(table, FrameTable):
        draw_tracks(ax, table, shown)
    else:
        draw_moves(ax, table, shown)
    labels = [
        f"{table.features[feature]} = {short(table, feature, table.cell('value', feature))}"
        for feature in shown
    ]
    ax.set_yticks(range(len(shown)), labels, **PLAIN)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    total = len(table.features)
    ax.set_title(
        table.title + f"\n{len(shown)} of {total} features" * (len(shown) < total), size="medium"
    )
    return ax


def plot_importance(
    scores: Any,
    feature_names: Iterable[object] | None = None,
    *,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw each feature's mean score over many rows as a bar, and each row's own as a dot.

    Args:
        scores: The result of ``attribute``: a frame, or a tensor of shape ``(N, features)``.
            Signed scores count by their size.
        feature_names: One name per feature; by default the frame's columns.
        max_features: The most features to draw.
        ax: The axes to draw on; new ones by default.
    """
    values = as_tensor("scores", scores).cpu().double().abs().numpy()
    if values.ndim != 2 or not values.size:
        raise ValueError(f"scores must have the shape (N, features); found {values.shape}.")
    given = getattr(scores, "columns", None) if feature_names is None else feature_names
    names, means = checked_names(given, values.shape[1]), values.mean(axis=0)
    shown = np.argsort(-means, kind="stable")[: whole_number("max_features", max_features, least=1)]
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 1.2 + 0.3 * len(shown)), layout="constrained")
    ax.barh(range(len(shown)), means[shown], 0.7, **JOINT)
    dots = values[:: -(-len(values) // _MOST_DOTS), shown]
    heights = np.arange(len(shown)) + np.random.default_rng(0).uniform(-0.25, 0.25, dots.shape)
    ax.scatter(dots, heights, s=4, color="black", alpha=0.3, linewidths=0)
    ax.set_yticks(range(len(shown)), [names[feature] for feature in shown], **PLAIN)
    ax.set(
        ylim=(len(shown) - 0.4, -0.6),
        xlabel=f"Score: the mean of {len(values):,} rows, and each one",
    )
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
