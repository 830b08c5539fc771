"""A frame as flat points, and those points as what the model takes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from captum_mip._checks import describe
from captum_mip.tables._columns import Array, Category, Column, OneHot, column_of

# Rows of the reference that are kept as baselines.
_BASELINES = 256


class Frames:
    """What the reference says of each column.

    Attributes:
        columns: In the reference's order.
        spans: Where each one's features lie among all.
    """

    def __init__(self, reference: Any, one_hot: Mapping[Hashable, Sequence[Hashable]]) -> None:
        if not isinstance(reference, pd.DataFrame) or reference.empty:
            raise TypeError(
                f"reference must be a pandas frame with rows; found {describe(reference)}."
            )
        self._names = reference.columns
        reference = self.conformed(reference, "reference").infer_objects()
        owners = _owners(one_hot, reference)
        self.columns: list[Column] = []
        for name in self._names:
            if name not in owners:
                self.columns.append(column_of(name, reference))
            elif name == one_hot[owners[name]][0]:
                self.columns.append(OneHot(owners[name], reference, one_hot[owners[name]]))
        ends = np.cumsum([len(column.low) for column in self.columns])
        self.spans = [
            slice(end - len(c.low), end) for end, c in zip(ends, self.columns, strict=True)
        ]
        picked = np.random.default_rng(0).permutation(len(reference))[:_BASELINES]
        self.baselines = self.joined(lambda column: _known(column, reference, picked))

    def joined(self, part: Callable[[Column], Any]) -> Tensor:
        """[..., features] from each column's own."""
        return torch.from_numpy(np.concatenate([part(column) for column in self.columns], axis=-1))

    def conformed(self, rows: object, name: str = "rows") -> pd.DataFrame:
        """The reference's columns of ``rows``, in its order."""
        rows = rows.to_frame().T if isinstance(rows, pd.Series) else rows
        if not isinstance(rows, pd.DataFrame) or not len(rows):
            raise TypeError(
                f"{name} must be a pandas frame with rows, or a Series; found {describe(rows)}."
            )
        if len(absent := self._names[~self._names.isin(rows.columns)]):
            raise ValueError(f"{name} lacks the column {absent[0]!r}, which reference has.")
        if len(twice := rows.columns[rows.columns.duplicated() & rows.columns.isin(self._names)]):
            raise ValueError(f"{name} has the column {twice[0]!r} twice.")
        return rows[self._names]

    def forward(self, model: Any, rows: pd.DataFrame, x: Tensor) -> Callable[[Tensor, Tensor], Any]:
        """``model`` on points [points, features] and the number of the row that each is near."""
        if isinstance(model, nn.Module):
            return self._on_numbers(model, rows, x)

        def on_frame(points: Tensor, near: Tensor) -> Any:
            values = points.numpy()
            arrays: dict[Hashable, Any] = {}
            for column, span in zip(self.columns, self.spans, strict=True):
                decoded = column.decode(values[:, span], rows, near.numpy())
                arrays.update(zip(column.sources, decoded, strict=True))
            return model(pd.DataFrame(arrays, copy=False)[self._names])

        return on_frame

    def _on_numbers(
        self, model: nn.Module, rows: pd.DataFrame, x: Tensor
    ) -> Callable[[Tensor, Tensor], Any]:
        """A linear map that a proof can follow, with each row's own values added."""
        matrix = torch.zeros(x.shape[1], len(self._names), dtype=x.dtype)
        flags = torch.zeros(len(self._names), dtype=torch.long)
        for column, span in zip(self.columns, self.spans, strict=True):
            places = self._names.get_indexer(column.sources)
            matrix[span, places], flags[places] = torch.from_numpy(column.numbers()), span.stop - 1
            if rows[column.sources].isna().any(axis=None):
                raise column.error("has a missing value, which a torch module cannot take")
        # Rows with equal constants are proved together. A product would tell −0 from 0.
        own = torch.tensor(rows.astype(float).to_numpy()).where(x[:, flags] > 0, 0)
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        return lambda points, near: model(
            (points @ matrix + points[:, flags] * own[near]).to(like.dtype).to(like.device)
        )


def _owners(
    one_hot: Mapping[Hashable, Sequence[Hashable]], reference: pd.DataFrame
) -> dict[Hashable, Hashable]:
    """For each column that ``one_hot`` names, its feature."""
    if not isinstance(one_hot, Mapping):
        raise TypeError(f"one_hot must map names to lists of columns; found {describe(one_hot)}.")
    owners: dict[Hashable, Hashable] = {}
    for name, sources in one_hot.items():
        if isinstance(sources, str) or not len(sources):
            raise TypeError(f"one_hot[{name!r}] must be a list of columns; found {sources!r}.")
        for source in sources:
            if source not in reference or source in owners:
                raise ValueError(
                    f"one_hot names the column {source!r} twice, or reference lacks it."
                )
            owners[source] = name
    if clashes := [name for name in one_hot if name in reference and name not in owners]:
        raise ValueError(f"one_hot names a feature {clashes[0]!r}, which is also another column.")
    return owners


def _known(column: Column, reference: pd.DataFrame, picked: Any) -> Array:
    """Baselines bring in no missing value, which the model may not take: a known one stands in."""
    values = column.encode(reference[column.sources].iloc[picked])
    missing = values[:, -1] > 0
    if missing.any():
        known = reference[column.sources].dropna()
        if not len(known):
            raise column.error("has no value in reference")
        values[missing] = column.encode(known.sample(missing.sum(), replace=True, random_state=0))
    return values


def choice_ids(frames: Frames) -> Tensor:
    """[features]: equal for those of which a point sets one, and −1 for a number's value."""
    ids = frames.joined(lambda column: np.full(len(column.low), frames.columns.index(column)))
    for column, span in zip(frames.columns, frames.spans, strict=True):
        if not isinstance(column, Category):
            ids[span.start] = -1
    return ids
