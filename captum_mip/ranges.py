"""One example's box as a table, in the user's units and with the user's names."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from captum_mip._api.explanation import Explanation
from captum_mip._checks import describe, whole_number

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class RangeTable:
    """The range of each feature. Print it, or call :meth:`to_frame`.

    Attributes:
        features: The features' names.
        columns: ``value``, ``lower``, ``upper`` and ``score``; also ``counterexample``, if
            refining met one.
        units: Each feature's ``scale``.
        box_kind: Whether the box is linearised or tested, in words.
        target: The class or column that was explained.
        counterexample_class: The counterexample's class, if there is one.
    """

    features: tuple[str, ...]
    columns: dict[str, tuple[float, ...]]
    units: tuple[float, ...]
    box_kind: str
    target: int
    counterexample_class: int | None

    def to_frame(self) -> "pandas.DataFrame":
        """A data frame, indexed by feature, whose ``box`` column says the kind of box."""
        import pandas

        index = pandas.Index(self.features, name="feature")
        return pandas.DataFrame(self.columns, index=index).assign(box=self.box_kind)

    def cell(self, column: str, index: int) -> str:
        """A number as text, with enough digits to show the range beside a large value."""
        lower, upper = self.columns["lower"][index], self.columns["upper"][index]
        size = max(abs(lower), abs(upper), 1e-300)
        whole = math.ceil(math.log10(size)) if size < 1e12 else 0
        hidden = int(math.log10(size / (upper - lower))) if upper > lower else 0
        digits = 4 if column == "score" else max(4, whole, 3 + hidden)
        return f"{self.columns[column][index]:.{digits}g}"

    def __repr__(self) -> str:
        width = max(map(len, ("feature", *self.features)))
        lines = [f"Ranges for target {self.target}, all at once ({self.box_kind})"]
        lines.append("feature".ljust(width) + "".join(f"{name:>16}" for name in self.columns))
        for index, name in enumerate(self.features):
            cells = (f"{self.cell(column, index):>16}" for column in self.columns)
            lines.append(name.ljust(width) + "".join(cells))
        if self.counterexample_class is not None:
            lines.append(f"The counterexample is of class {self.counterexample_class}.")
        return "\n".join(lines)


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
        >>> range_table(mip.explain(torch.tensor([[4.0]]), target=1, delta=2), ["age"])
        Ranges for target 1, all at once (linearised, not tested on the model)
        feature           value           lower           upper           score
        age                   4               3               6               2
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
        _names(feature_names, len(units)),
        columns,
        units,
        explanation.box_kind,
        int(explanation.target[example]),
        int(classes[example]) if classes is not None and "counterexample" in columns else None,
    )


def _row(field: Tensor | tuple[Tensor, ...], n_examples: int, example: int) -> tuple[float, ...]:
    parts = field if isinstance(field, tuple) else (field,)
    rows = [part.reshape(n_examples, -1)[example].cpu().double() for part in parts]
    return tuple(torch.cat(rows).tolist())


def _names(feature_names: Iterable[object] | None, count: int) -> tuple[str, ...]:
    if isinstance(feature_names, str):
        raise TypeError(f"feature_names must be one name per feature; found {feature_names!r}.")
    names = tuple(map(str, range(count) if feature_names is None else feature_names))
    if len(names) != count:
        raise ValueError(f"feature_names must name all {count} features; found {len(names)}.")
    return names
