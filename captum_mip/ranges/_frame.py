"""The ranges of a frame's row, with categories and the range of each feature alone."""

from dataclasses import dataclass
from typing import Any

from captum_mip.ranges._table import RangeTable
from captum_mip.ranges._text import text


@dataclass(frozen=True)
class Track:
    """What a plot shows of one feature of a frame, beyond its table.

    Attributes:
        places: Of a number: its value, its two ends and those alone, as shares of its range.
        categories: Of a categorical feature: all of them, the row's own first.
        alone: Those that it may take while all else stays.
        at_limit: Whether a number's lower and upper end are just those of its range.
    """

    places: tuple[float, ...] = ()
    categories: tuple[Any, ...] = ()
    alone: tuple[Any, ...] = ()
    at_limit: tuple[bool, bool] = (False, False)


@dataclass(frozen=True, repr=False)
class FrameTable(RangeTable):
    """The ranges of a frame's row, as :class:`TableExplainer` gives them."""

    tracks: tuple[Track, ...]

    def _range(self, index: int, alone: bool) -> str:
        track, prefix = self.tracks[index], "alone_" * alone
        if track.categories:
            *most, last = map(text, track.alone if alone else self.columns["allowed"][index])
            return f"{', '.join(most)} or {last}" if most else last
        lower, upper = (self.cell(prefix + end, index) for end in ("lower", "upper"))
        return lower if lower == upper else f"{lower} to {upper}"

    def _grid(self) -> list[list[str]]:
        lines = [
            [
                str(name),
                self._range(i, False),
                self.cell("value", i),
                self._range(i, True),
                f"{score:.2f}",
            ]
            for i, (name, score) in enumerate(
                zip(self.features, self.columns["score"], strict=True)
            )
        ]
        for line in lines:
            line[3] = "the same" if line[3] == line[1] else line[3]
        return [["feature", "may be", "is", "alone, may be", "score"], *lines]

    def __repr__(self) -> str:
        lines = [
            f"{name}: {joint}  (is {value}; "
            + f"alone {alone}; " * (alone != "the same")
            + f"score {score})"
            for name, joint, value, alone, score in self._grid()[1:]
        ]
        return "\n".join([self.title, *lines, *self._notes()])
