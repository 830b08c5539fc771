"""One example's box as a table, in the user's units and with the user's names."""

import html
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
lazy import pandas

from captum_mip._api.explanation import BOX_KINDS, Explanation
from captum_mip._boxes.boxes import Guarantee
from captum_mip._checks import describe, whole_number
from captum_mip.ranges._text import html_row, rounded, text


@dataclass(frozen=True)
class RangeTable:
    """The range of each feature. Print it, or call :meth:`to_frame`.

    Attributes:
        features: The features' names.
        columns: ``value``, ``lower``, ``upper`` and ``score``; also ``counterexample``, if
            refining met one.
        units: Each feature's ``scale``.
        guarantee: As in :class:`Explanation`, as is ``reason``.
        target: The class or column that was explained.
        counterexample_class: The counterexample's class, if there is one.
        is_single: Whether the numbers are those of a float32 model, with its few digits.
    """

    features: tuple[Hashable, ...]
    columns: dict[str, tuple[Any, ...]]
    units: tuple[float, ...]
    guarantee: Guarantee
    reason: str | None
    target: int
    counterexample_class: int | None
    is_single: bool

    @property
    def box_kind(self) -> str:
        """How far the box can be trusted, in words."""
        return BOX_KINDS[self.guarantee]

    def to_frame(self) -> pandas.DataFrame:
        """A data frame, indexed by feature, whose ``box`` column says the kind of box."""
        index = pandas.Index(self.features, name="feature", tupleize_cols=False)
        return pandas.DataFrame(self.columns, index=index).assign(box=self.box_kind)

    def cell(self, column: str, index: int) -> str:
        """A number as text. An end is rounded inwards, so that what is printed holds too."""
        if column == "score":
            return f"{self.columns[column][index]:.4g}"
        own = self.columns[column][index]
        if not isinstance(own, float) or math.isnan(self.columns["lower"][index]):
            return text(own)
        number, value, lower, upper = (
            Decimal(str(np.float32(own) if self.is_single else own))
            for own in (self.columns[name][index] for name in (column, "value", "lower", "upper"))
        )
        return rounded(number, column, value, lower, upper)

    @property
    def title(self) -> str:
        aim = f" for target {self.target}" if self.target >= 0 else ""
        return f"Ranges{aim}, all at once ({self.box_kind})"

    def _grid(self) -> list[list[str]]:
        """The header, and a line for each feature."""
        lines = [
            [str(name), *(self.cell(c, i) for c in self.columns)]
            for i, name in enumerate(self.features)
        ]
        return [["feature", *self.columns], *lines]

    def _notes(self) -> list[str]:
        notes = [f"Why there is no proof: {self.reason}"] * (self.guarantee == "tested")
        if self.counterexample_class is not None:
            notes.append(f"The counterexample is of class {self.counterexample_class}.")
        return notes

    def __repr__(self) -> str:
        names, *others = zip(*self._grid(), strict=True)
        columns = [[name.ljust(max(map(len, names))) for name in names]]
        columns += [[cell.rjust(max(16, 2 + max(map(len, own)))) for cell in own] for own in others]
        return "\n".join([self.title, *map("".join, zip(*columns, strict=True)), *self._notes()])

    def _repr_html_(self) -> str:
        header, *lines = self._grid()
        rows = [html_row(header, "th"), *(html_row(line, "td") for line in lines)]
        caption = html.escape(" ".join([f"{self.title}.", *self._notes()]))
        # The classes keep a notebook from reading dollar signs as mathematics.
        start = f'<table class="tex2jax_ignore mathjax_ignore"><caption>{caption}</caption>'
        return "".join([start, *rows, "</table>"])


def range_table(
    explanation: Explanation[Any],
    feature_names: Iterable[object] | None = None,
    example: int = 0,
) -> RangeTable:
    """The ranges of one example of a table.

    Args:
        explanation: The result of ``explain`` on inputs of shape ``(N, features)``, or on
            a tuple of such.
        feature_names: One name per feature, such as a data frame's ``columns``.
        example: The row of the batch.

    Example:
        >>> from captum_mip import MaximalInvariantPerturbation
        >>> mip = MaximalInvariantPerturbation(lambda x: x[:, 0] - 3)
        >>> range_table(mip.explain(torch.tensor([[4.0]]), target=1, delta=0.5), ["age"])
        Ranges for target 1, all at once (proved for every point)
        feature           value           lower           upper           score
        age                   4             3.5             4.5             0.5
    """
    if not isinstance(explanation, Explanation):
        raise TypeError(f"explanation must come from explain(); found {describe(explanation)}.")
    n_examples = len(explanation.target)
    if whole_number("example", example, least=-n_examples) >= n_examples:
        raise ValueError(f"example must be less than {n_examples}; found {example}.")
    fields = {
        "value": explanation.inputs,
        "lower": explanation.lower,
        "upper": explanation.upper,
        "score": explanation.attributions,
        "counterexample": explanation.counterexample,
    }
    rows = {
        name: _row(field, n_examples, example)
        for name, field in fields.items()
        if field is not None
    }
    columns = {name: row for name, row in rows.items() if not math.isnan(row[0])}
    units = _row(explanation.scale, n_examples, example)
    classes = explanation.counterexample_class
    return RangeTable(
        checked_names(feature_names, len(units)),
        columns,
        units,
        explanation.guarantee[example],
        explanation.reason[example],
        int(explanation.target[example]),
        int(classes[example]) if classes is not None and "counterexample" in columns else None,
        all(part.dtype != torch.float64 for part in tree_leaves(explanation.inputs)),
    )


def _row(field: Tensor | tuple[Tensor, ...], n_examples: int, example: int) -> tuple[float, ...]:
    parts = field if isinstance(field, tuple) else (field,)
    rows = [part.reshape(n_examples, -1)[example].cpu().double() for part in parts]
    return tuple(torch.cat(rows).tolist())


def checked_names(feature_names: Iterable[object] | None, count: int) -> tuple[str, ...]:
    """``count`` names, by default the features' numbers."""
    if isinstance(feature_names, str):
        raise TypeError(f"feature_names must be one name per feature; found {feature_names!r}.")
    names = tuple(map(str, range(count) if feature_names is None else feature_names))
    if len(names) != count:
        raise ValueError(f"feature_names must name all {count} features; found {len(names)}.")
    return names
