"""A row's box in the table's own terms."""

import math
from typing import Any

import pandas as pd

from captum_mip._boxes.boxes import Facts
from captum_mip.ranges._frame import FrameTable, Track
from captum_mip.tables._columns import Array, Category, Number
from captum_mip.tables._frames import Frames

_ENDS = ("lower", "upper", "alone_lower", "alone_upper")


def report(
    frames: Frames, row: pd.DataFrame, found: Array, target: int, facts: Facts
) -> FrameTable:
    """``found`` is [6, features]: the row, the four ends of ``_ENDS``, and the scores."""
    entries, tracks = [], []
    for column, span in zip(frames.columns, frames.spans, strict=True):
        own = found[:, span]
        if isinstance(column, Category):
            entry, track = _category(column, column.labels(row).iloc[0], own)
        else:
            assert isinstance(column, Number)
            entry, track = _number(column, own)
        blank = {"value": math.nan, **dict.fromkeys(_ENDS[:2], math.nan), "allowed": None}
        entries.append(
            blank | dict.fromkeys(_ENDS[2:], math.nan) | entry | {"score": float(own[5, 0])}
        )
        tracks.append(track)
    return FrameTable(
        features=tuple(column.name for column in frames.columns),
        columns={name: tuple(entry[name] for entry in entries) for name in entries[0]},
        units=(1.0,) * len(entries),
        guarantee=facts.guarantee,
        reason=facts.reason,
        target=target,
        counterexample_class=None,
        is_single=False,
        tracks=tuple(tracks),
    )


def _category(column: Category, value: Any, own: Array) -> tuple[dict[str, Any], Track]:
    others = [place for place in range(len(column.values)) if not own[0, place]]
    joint, alone = (
        [value, *(column.values[p] for p in others if own[end, p] > 0.5)] for end in (2, 4)
    )
    every = (value, *(column.values[place] for place in others))
    return {"value": value, "allowed": joint}, Track((), every, tuple(alone))


def _number(column: Number, own: Array) -> tuple[dict[str, Any], Track]:
    if own[0, 1]:
        return {}, Track()
    values = own[:5, 0].tolist()
    low, high = min(float(column.low[0]), values[0]), max(float(column.high[0]), values[0])
    places = [(value - low) / (high - low) if high > low else 0.5 for value in values]
    entry = dict(zip(("value", *_ENDS), map(column.shown, values), strict=True))
    return entry, Track(tuple(places), at_limit=(values[1] <= low, values[2] >= high))
