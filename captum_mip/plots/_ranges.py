"""The two ways to draw a table of ranges. ``shown`` lists its features from the top."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from captum_mip.ranges import RangeTable
from captum_mip.ranges._frame import FrameTable
from captum_mip.ranges._text import text

# Users' text is never read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
JOINT: dict[str, Any] = {"facecolor": "#9ecae1", "edgecolor": "#0072B2"}
_ALONE: dict[str, Any] = {"facecolor": "#eef5fa", "edgecolor": "#0072B2", "linestyle": ":"}
_OUTSIDE: dict[str, Any] = {"facecolor": "white", "edgecolor": "0.8"}
_MOST_CATEGORIES = 10
# Letters that fit across a track.
_LETTERS = 105


def short(table: RangeTable, feature: int, value: str) -> str:
    """A one-hot column's name without that of its feature."""
    return value.removeprefix(f"{table.features[feature]}_")


def draw_moves(ax: Axes, table: RangeTable, shown: list[int]) -> None:
    """Bars on both sides of the input."""
    value, lower, upper = (np.array(table.columns[name]) for name in ("value", "lower", "upper"))
    unit = np.array(table.units)
    unit[unit == 0] = 1
    left, right = ((lower - value) / unit)[shown], ((upper - value) / unit)[shown]
    hatch = "///" if table.guarantee == "linearised" else None
    ax.barh(range(len(shown)), right - left, 0.6, left, hatch=hatch, **JOINT)
    ax.axvline(0, color="black", linewidth=1)
    for line, feature in enumerate(shown):
        _label_ends(ax, table, feature, line, left[line], right[line])
    reach = 1.5 * (max(-left.min(), right.max()) or 1.0)
    ax.set(
        xlim=(-reach, reach), xlabel="Movement" + ", in units of scale" * bool((unit != 1).any())
    )


def _label_ends(
    ax: Axes, table: RangeTable, feature: int, line: int, left: float, right: float
) -> None:
    ax.text(left, line, table.cell("lower", feature) + "  ", ha="right", va="center", size="small")
    ax.text(right, line, "  " + table.cell("upper", feature), ha="left", va="center", size="small")


def draw_tracks(ax: Axes, table: FrameTable, shown: list[int]) -> None:
    """One track for each feature, across the values that the reference shows."""
    for line, feature in enumerate(shown):
        track = table.tracks[feature]
        if track.categories:
            _draw_categories(ax, table, feature, line)
        elif track.places:
            value, lower, upper, first, last = track.places
            for start, end, style in (
                (0, 1, _OUTSIDE),
                (first, last, _ALONE),
                (lower, upper, JOINT),
            ):
                ax.barh(line, end - start, 0.6, start, **style)
            ax.plot(value, line, "ko", markersize=4)
            for end, marker, is_limit in zip((lower, upper), "<>", track.at_limit, strict=True):
                ax.plot([end] * is_limit, [line] * is_limit, marker, color="#D55E00", markersize=5)
            _label_ends(ax, table, feature, line, lower, upper)
        else:
            ax.text(0, line, "stays missing", va="center", size="small", style="italic")
    handles = [
        Patch(label="All at once", **JOINT),
        Patch(label="Alone", **_ALONE),
        Line2D([], [], color="black", marker="o", markersize=4, linestyle="", label="The row"),
        Line2D([], [], color="#D55E00", marker=">", linestyle="", label="Only the data's limit"),
    ]
    ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, frameon=False)
    ax.set(xlim=(-0.13, 1.13), xticks=[])


def _draw_categories(ax: Axes, table: FrameTable, feature: int, line: int) -> None:
    track = table.tracks[feature]
    allowed, alone = (
        {*map(text, each)} for each in (table.columns["allowed"][feature], track.alone)
    )
    names = sorted(
        map(text, track.categories), key=lambda name: (name not in allowed, name not in alone)
    )
    cells = [
        (name, JOINT if name in allowed else _ALONE if name in alone else _OUTSIDE)
        for name in names
    ]
    if len(cells) > _MOST_CATEGORIES:
        rest = names[_MOST_CATEGORIES - 1 :]
        summary = f"{len(allowed.intersection(rest))} of {len(rest)} more"
        cells[_MOST_CATEGORIES - 1 :] = [(summary, cells[-1][1])]
    width, letters = 1 / len(cells), _LETTERS // len(cells)
    for place, (name, style) in enumerate(cells):
        ax.barh(line, width, 0.76, place * width, **style)
        parts = textwrap.wrap(
            "● " * (not place) + short(table, feature, name), letters, max_lines=2, placeholder="…"
        )
        colour = "0.45" if style is _OUTSIDE else "black"
        ax.text(
            (place + 0.5) * width,
            line,
            "\n".join(parts),
            ha="center",
            va="center",
            size=7,
            color=colour,
            linespacing=0.9,
            **PLAIN,
        )
