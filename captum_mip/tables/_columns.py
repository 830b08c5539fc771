"""Each kind of column as a few flat features, and back.

A column's last feature is set where the row has a value of its own that the others cannot
hold: a missing one, or a category that the reference lacks. Only that row ever gets it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

Array = NDArray[np.float64]

# More values than this make a column of names or ids, whose ranges say nothing.
MAX_CATEGORIES = 1000


class Column(ABC):
    """One feature of the table, which lies in the frame's columns ``sources``.

    Attributes:
        low: [features], with ``high`` what the reference shows.
        is_whole: Its first feature moves in whole steps.
    """

    low: Array
    high: Array
    is_whole = True

    def __init__(
        self, name: Hashable, sources: Sequence[Hashable], reference: pd.DataFrame
    ) -> None:
        self.name, self.sources = name, list(sources)
        self._dtypes = [reference[source].dtype for source in sources]

    @abstractmethod
    def encode(self, rows: pd.DataFrame) -> Array:
        """[rows, features]."""

    @abstractmethod
    def decode(self, values: Array, rows: pd.DataFrame, near: NDArray[np.intp]) -> list[Any]:
        """One array for each source. Point i of [points, features] is near row ``near[i]``."""

    @abstractmethod
    def numbers(self) -> Array:
        """[features, sources]: the sources as a linear function of the features."""

    def error(self, problem: str) -> ValueError:
        return ValueError(f"Column {self.name!r} {problem}.")


class Number(Column):
    """Its features are the value, and whether it is missing."""

    def __init__(self, name: Hashable, reference: pd.DataFrame) -> None:
        super().__init__(name, [name], reference)
        values = self._floats(reference[name])
        known = values[~np.isnan(values)]
        if not len(known):
            raise self.error("has no value in reference")
        # pandas turns integers into floats to hold a missing one.
        was_integer = len(known) < len(values) and not (known % 1).any()
        self.is_whole = was_integer or not types.is_float_dtype(self._dtypes[0])
        self.low, self.high = np.array([known.min(), 0]), np.array([known.max(), 0])

    def _floats(self, series: pd.Series) -> Array:
        try:
            values: Array = pd.to_numeric(series).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise self.error(f"must hold numbers, as in reference: {error}") from error
        if np.isinf(values).any():
            raise self.error("holds an infinite value")
        if types.is_integer_dtype(self._dtypes[0]) and (np.abs(values) > 2**53).any():
            raise self.error("holds integers beyond 2**53; drop it, or make it a category")
        return values

    def encode(self, rows: pd.DataFrame) -> Array:
        values = self._floats(rows[self.name])
        missing = np.isnan(values)
        if self.is_whole and (values[~missing] % 1).any():
            raise self.error("moves in whole steps, as in reference, but a row lies between two")
        if self._dtypes[0].kind in "iu":
            limits = np.iinfo(getattr(self._dtypes[0], "numpy_dtype", self._dtypes[0]))
            if ((values < limits.min) | (values > limits.max)).any():
                raise self.error(f"holds a value beyond the {self._dtypes[0]} of reference")
        return np.column_stack([np.where(missing, self.low[0], values), missing])

    def decode(self, values: Array, rows: pd.DataFrame, near: NDArray[np.intp]) -> list[Any]:
        dtype, missing = self._dtypes[0], values[:, 1] > 0
        found = np.where(missing, np.nan, values[:, 0])
        if not isinstance(dtype, np.dtype):
            return [pd.Series(found).astype(dtype).array]
        return [found if dtype.kind != "f" and missing.any() else found.astype(dtype)]

    def numbers(self) -> Array:
        return np.array([[1.0], [0.0]])

    def shown(self, value: float) -> Any:
        """A feature's value in the column's own terms."""
        return int(value) if self.is_whole else value


class Time(Number):
    """Dates and durations, in whole days where the reference has no finer ones."""

    def __init__(self, name: Hashable, reference: pd.DataFrame) -> None:
        series = reference[name].dropna()
        self._start = series.min()
        spans = series - self._start
        units = (pd.Timedelta(1, unit) for unit in ("D", "s", "ms"))
        whole = (unit for unit in units if not (spans % unit).astype("int64").any())
        self._unit = next(whole, pd.Timedelta(1, "us"))
        super().__init__(name, reference)

    def _floats(self, series: pd.Series) -> Array:
        parse = pd.to_timedelta if isinstance(self._start, pd.Timedelta) else pd.to_datetime
        try:
            spans = parse(series) - self._start
        except (TypeError, ValueError) as error:
            raise self.error(f"must hold times like those of reference: {error}") from error
        return super()._floats(spans / self._unit)

    def decode(self, values: Array, rows: pd.DataFrame, near: NDArray[np.intp]) -> list[Any]:
        times = pd.Series(values[:, 0].astype(np.int64)) * self._unit + self._start
        return [times.mask(values[:, 1] > 0).astype(self._dtypes[0]).array]

    def numbers(self) -> Array:
        raise self.error("holds times, and a torch module takes numbers; convert it first")

    def shown(self, value: float) -> Any:
        return self._start + int(value) * self._unit


class Category(Column):
    """Its features mark one of ``values``, the most frequent first."""

    def __init__(
        self, name: Hashable, reference: pd.DataFrame, sources: Sequence[Hashable] = ()
    ) -> None:
        super().__init__(name, sources or [name], reference)
        try:
            counts = self.labels(reference).value_counts(sort=False)
        except TypeError as error:
            raise self.error(f"holds values that cannot be categories: {error}") from error
        if len(counts) > MAX_CATEGORIES:
            raise self.error(f"has {len(counts):,} categories, and {MAX_CATEGORIES:,} is the most")
        self.values = counts.sort_values(ascending=False, kind="stable").index.tolist()
        self.low, self.high = np.zeros(len(counts) + 1), np.append(np.ones(len(counts)), 0)

    def labels(self, rows: pd.DataFrame) -> pd.Series:
        """Each row's value."""
        return rows[self.name].astype(object)

    def encode(self, rows: pd.DataFrame) -> Array:
        labels = self.labels(rows)
        places = {value: place for place, value in enumerate(self.values)}
        codes = [-1 if pd.isna(label) else places.get(label, -1) for label in labels]
        is_other = any(c < 0 and not pd.isna(v) for c, v in zip(codes, labels, strict=True))
        if is_other and types.is_bool_dtype(self._dtypes[0]) and len(self.sources) == 1:
            strange = {label for label in labels.dropna()} - {True, False}
            if strange:
                raise self.error(
                    f"must hold True or False, as in reference; found {strange.pop()!r}"
                )
        return np.eye(len(self.low))[codes]

    def decode(self, values: Array, rows: pd.DataFrame, near: NDArray[np.intp]) -> list[Any]:
        codes, dtype = values.argmax(axis=1), self._dtypes[0]
        is_own = codes == len(self.values)
        some, places = np.unique(near[is_own], return_inverse=True)
        codes[is_own] += places
        choices = pd.Series(
            [*self.values, *(rows[self.name].iloc[some] if len(some) else ())], dtype=object
        )
        if isinstance(dtype, pd.CategoricalDtype):
            new = choices.dropna().drop_duplicates()
            new = new[~new.isin(dtype.categories)]
            dtype = (
                pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered) if len(new) else dtype
            )
        elif dtype == np.dtype(bool) and choices.isna().any():
            dtype = object
        return [pd.Series(choices.astype(dtype).array.take(codes), dtype=dtype, copy=False)]

    def numbers(self) -> Array:
        if not all(isinstance(value, int | float | np.number | np.bool_) for value in self.values):
            raise self.error(
                "holds text, and a torch module takes numbers. Encode it with pandas.get_dummies, "
                "and name its columns in one_hot"
            )
        return np.array([*self.values, 0], dtype=float)[:, None]


class OneHot(Category):
    """Columns of which a row sets one. With none set, as after ``drop_first``, it is ``NONE``."""

    NONE = "(none)"

    def labels(self, rows: pd.DataFrame) -> pd.Series:
        marks = rows[self.sources].apply(pd.to_numeric, errors="coerce").astype(float).to_numpy()
        if not np.isin(marks, (0, 1)).all() or (marks.sum(axis=1) > 1).any():
            raise self.error(f"needs at most a single 1, and otherwise 0, in {self.sources}")
        places = np.where(marks.any(axis=1), marks.argmax(axis=1), -1)
        return pd.Series([*self.sources, self.NONE], dtype=object).iloc[places]

    def decode(self, values: Array, rows: pd.DataFrame, near: NDArray[np.intp]) -> list[Any]:
        marks = values @ self.numbers()
        if values[:, -1].any():
            marks += values[:, -1:] * rows[self.sources].astype(float).to_numpy()[near]
        return [
            pd.Series(own).astype(dtype) for own, dtype in zip(marks.T, self._dtypes, strict=True)
        ]

    def numbers(self) -> Array:
        marks = [[value == source for source in self.sources] for value in self.values]
        return np.array([*marks, [0] * len(self.sources)], dtype=float)


def column_of(name: Hashable, reference: pd.DataFrame) -> Column:
    """The kind of column that the reference's dtype says."""
    dtype = reference[name].dtype
    if dtype.kind in "mM":
        return Time(name, reference)
    if dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers; split it into two.")
    return Number(name, reference) if dtype.kind in "iuf" else Category(name, reference)
