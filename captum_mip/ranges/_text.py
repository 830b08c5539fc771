"""Values as text."""

import html
from datetime import datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal


def text(value: object) -> str:
    """A value of a frame as a reader would write it."""
    shown = str(value)
    if not isinstance(value, str) and shown in ("None", "nan", "NaT", "<NA>"):
        return "missing"
    return shown.removesuffix(" 00:00:00") if isinstance(value, datetime) else shown


def html_row(cells: list[str], tag: str) -> str:
    """A table's row in which every cell stays text."""
    joined = "".join(
        f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells
    )
    return f"<tr>{joined}</tr>"


def rounded(number: Decimal, column: str, value: Decimal, lower: Decimal, upper: Decimal) -> str:
    """With three digits of the range's width, and as many as keep ``value`` between the ends."""
    size = max(abs(lower), abs(upper))
    place = min(size.adjusted() - 3, (upper - lower).adjusted() - 2, 0 if size < 1e12 else 99)

    def at(own: Decimal, way: str) -> Decimal:
        return (own.scaleb(-place).to_integral_value(way).scaleb(place)).normalize()

    while not at(lower, ROUND_CEILING) <= value <= at(upper, ROUND_FLOOR):
        place -= 1
    way = {"lower": ROUND_CEILING, "upper": ROUND_FLOOR}.get(
        column.rpartition("_")[2], ROUND_HALF_EVEN
    )
    shown = at(number, way) + 0
    return f"{shown:f}" if not shown or -5 < shown.adjusted() < 12 else f"{shown:e}"
