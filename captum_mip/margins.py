"""Any model output as margins that must stay non-negative.

Every kind of output becomes a classifier's logits. A threshold has the classes 0 (below)
and 1 (above); a tolerance has 0 (too low), 1 (too high) and 2 (within).
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from captum_mip.checks import positive_number, real_number, require_finite, whole_number
from captum_mip.model import Model
from captum_mip.outputs import SquashRecorder, squashes_behind
from captum_mip.targets import fit_target

NO_GRADIENT = (
    "No gradient reaches the input: the output of forward_func is cut off from it, as by "
    "no_grad, detach, NumPy or argmax. Return the logits as the model computes them."
)


@dataclass(frozen=True)
class OutputSpec:
    """What the user said about the output."""

    threshold: float | None
    tolerance: float | None
    class_dim: int | None

    @classmethod
    def checked(
        cls, threshold: float | None, tolerance: float | None, class_dim: int | None
    ) -> "OutputSpec":
        if threshold is not None and tolerance is not None:
            raise ValueError(
                "threshold and tolerance exclude each other; found "
                f"threshold={threshold!r} and tolerance={tolerance!r}."
            )
        if class_dim is not None and whole_number("class_dim", class_dim) == 0:
            raise ValueError("class_dim must not be the batch dimension; found 0.")
        return cls(
            None if threshold is None else real_number("threshold", threshold),
            None if tolerance is None else positive_number("tolerance", tolerance),
            None if class_dim is None else int(class_dim),
        )


@dataclass(frozen=True)
class Reading:
    """How one call reads the model's output.

    Attributes:
        class_dim: The dimension of the output that holds the classes, or the columns.
        position: Per example, the flat index over the other dimensions.
        target: Per example, the class or column asked for; None for the predicted one.
        is_flat: The output has shape [N], so that it has no column to report.
    """

    model: Model
    class_dim: int
    position: Tensor
    target: Tensor | None
    squash: Literal["softmax", "sigmoid"] | None
    threshold: float | None
    tolerance: float | None
    is_flat: bool = False

    @property
    def has_rival_classes(self) -> bool:
        return self.threshold is None and self.tolerance is None

    @property
    def n_rivals(self) -> int:
        if self.has_rival_classes:
            return self.model.sample.shape[self.class_dim] - 1
        return 1 if self.tolerance is None else 2

    def columns(self, points: Tensor, examples: Tensor) -> Tensor:
        """[points, columns]: the output at each example's position, with any squash undone."""
        if self.squash is None:
            output = self.model.run(points, examples)
        else:
            with SquashRecorder() as recorder:
                output = self.model.run(points, examples)
            logits = recorder.logits_of(output)
            output = self._invert(output) if logits is None else logits
        output = self.model.select(output, examples)
        if output.dim() > 2:
            output = output.movedim(self.class_dim, -1).flatten(1, -2)
            output = output[torch.arange(len(output)), self.position[examples]]
        return output.reshape(len(output), -1).to(self.model.layout.dtype).to(points.device)

    def _invert(self, probabilities: Tensor) -> Tensor:
        tiny = torch.finfo(probabilities.dtype).tiny
        saturated = probabilities == 0 if self.squash == "softmax" else probabilities % 1 == 0
        if saturated.sum() >= probabilities.numel() - len(probabilities) * (
            self.squash == "softmax"
        ):
            raise ValueError(
                "The model's probabilities are saturated at 0 and 1, so no gradient reaches the "
                "input. Let forward_func return the logits."
            )
        logarithm = probabilities.clamp_min(tiny).log()
        if self.squash == "softmax":
            return logarithm
        return logarithm - (1 - probabilities).clamp_min(tiny).log()


@dataclass(frozen=True)
class Goal:
    """What must stay the same, for each example of a block.

    Attributes:
        classes: The class to keep.
        column: The column asked for or, if none was, the highest at the input.
        centre: That column's value at the input.
    """

    reading: Reading
    classes: Tensor
    column: Tensor
    centre: Tensor

    @classmethod
    def at_input(cls, reading: Reading, columns: Tensor, examples: Tensor) -> "Goal":
        require_finite("The model's output", columns, examples)
        asked = None if reading.target is None else reading.target[examples].to(columns.device)
        column = columns.argmax(dim=1) if asked is None or reading.is_flat else asked
        goal = cls(reading, column, column, columns.new_zeros(len(columns)))
        if reading.tolerance is not None:
            return cls(reading, torch.full_like(column, 2), column, goal._value(columns).detach())
        if reading.threshold is None:
            return goal
        side = (goal._value(columns) > reading.threshold).long()
        return replace(goal, classes=asked if reading.is_flat and asked is not None else side)

    @property
    def target(self) -> Tensor:
        """What :class:`Explanation` reports."""
        return self.classes if self.reading.is_flat else self.column

    def pick(self, index: int) -> "Goal":
        rows = slice(index, index + 1)
        return Goal(self.reading, self.classes[rows], self.column[rows], self.centre[rows])

    def margins(self, columns: Tensor) -> Tensor:
        """f_c − f_j for every class j, from columns of shape [..., examples, columns]."""
        logits = self._logits(columns)
        return _take(logits, self.classes)[..., None] - logits

    def _logits(self, columns: Tensor) -> Tensor:
        threshold, tolerance = self.reading.threshold, self.reading.tolerance
        if self.reading.has_rival_classes:
            return columns
        drift = self._value(columns) - (self.centre if threshold is None else threshold)
        zero = torch.zeros_like(drift)
        if tolerance is None:
            return torch.stack([zero, drift], dim=-1)
        return torch.stack([-drift - tolerance, drift - tolerance, zero], dim=-1)

    def _value(self, columns: Tensor) -> Tensor:
        value = _take(columns, self.column)
        if self.reading.squash != "softmax":
            return value
        # The log-odds of one softmax probability.
        own = torch.arange(columns.shape[-1], device=columns.device) == self.column[:, None]
        return value - columns.masked_fill(own, -math.inf).logsumexp(dim=-1)


def _take(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(-1, index.expand(values.shape[:-1])[..., None])[..., 0]


def read_output(model: Model, spec: OutputSpec, target: Tensor | None) -> Reading:
    """Decide how the output is read, from its shape, its values and what the user said."""
    sample, n_examples = model.sample, model.layout.n_examples
    if not sample.is_floating_point():
        raise ValueError(f"{NO_GRADIENT} Found an output of dtype {sample.dtype}.")
    if not sample.numel():
        raise ValueError(
            f"The model's output must not be empty; found shape {tuple(sample.shape)}."
        )
    is_flat = sample.dim() == 1 and spec.threshold is None and spec.tolerance is None
    shape = sample.shape[1:] or torch.Size([2 if is_flat else 1])
    class_dim = _class_dim(shape, spec)
    position, column = _locate(target, n_examples, shape, class_dim)
    n_columns = 1 if is_flat else shape[class_dim - 1]
    if column is None and n_columns > 1 and spec.tolerance is not None:
        raise ValueError(f"target must pick one of the {n_columns} output columns; found None.")
    squash = None if spec.tolerance is not None else _squash(model, class_dim, n_columns, spec)
    threshold = spec.threshold
    if threshold is not None and squash is not None:
        if not 0 < threshold < 1:
            raise ValueError(
                f"threshold must lie between 0 and 1, as the outputs are probabilities; found "
                f"{threshold}."
            )
        threshold = math.log(threshold / (1 - threshold))
    elif threshold is None and spec.tolerance is None and (n_columns == 1 or squash == "sigmoid"):
        threshold = 0.0
    return Reading(model, class_dim, position, column, squash, threshold, spec.tolerance, is_flat)


def _class_dim(shape: torch.Size, spec: OutputSpec) -> int:
    """Counted with the batch dimension, as the user counts it."""
    n_dims = len(shape) + 1
    if spec.class_dim is not None:
        if not -n_dims < spec.class_dim < n_dims:
            raise ValueError(
                f"class_dim must be one of the dimensions 1 to {n_dims - 1} of the output; found "
                f"{spec.class_dim}."
            )
        return spec.class_dim % n_dims
    candidates = [dim for dim, size in enumerate(shape, start=1) if size > 1]
    if len(candidates) > 1 and spec.threshold is None and spec.tolerance is None:
        raise ValueError(
            f"class_dim must say which dimension of an output of shape {('N', *shape)} holds the "
            "classes (1 for segmentation, -1 for token labels); found None. If none does, give "
            "threshold or tolerance."
        )
    return candidates[0] if candidates else 1


def _locate(
    target: Tensor | None, n_examples: int, shape: torch.Size, class_dim: int
) -> tuple[Tensor, Tensor | None]:
    """Split ``target`` into each example's position and its class or column."""
    position = torch.zeros(n_examples, dtype=torch.long)
    n_columns = shape[class_dim - 1]
    if shape.numel() == n_columns and (target is None or target.shape[1] == 1):
        return position, None if target is None else fit_target(target, n_examples, [n_columns])[
            :, 0
        ]
    if target is None:
        raise ValueError(
            f"target must be a tuple that names one entry of an output of shape {tuple(shape)} "
            "per example, such as (class, row, column); found None."
        )
    indices = fit_target(target, n_examples, shape)
    for dim, size in enumerate(shape):
        if dim != class_dim - 1:
            position = position * size + indices[:, dim]
    return position, indices[:, class_dim - 1]


def _squash(
    model: Model, class_dim: int, n_columns: int, spec: OutputSpec
) -> Literal["softmax", "sigmoid"] | None:
    sample = model.sample
    if not ((sample >= 0) & (sample <= 1)).all():
        return None
    x = model.layout.flatten(model.layout.inputs, slice(0, 1)).requires_grad_()
    squashes = squashes_behind(model.run(x, torch.arange(1)))
    rounding = max(1e-4, 4 * torch.finfo(sample.dtype).eps)
    sums_to_one = n_columns > 1 and bool(((sample.sum(class_dim) - 1).abs() < rounding).all())
    if squashes and sums_to_one and squashes != {"sigmoid"}:
        return "softmax"
    if "sigmoid" in squashes:
        return "sigmoid"
    if squashes and spec.threshold is None:
        raise ValueError(
            "The model's outputs lie between 0 and 1 but do not sum to one, so they may not be "
            "rival classes. For probabilities give threshold, such as threshold=0.5; for a "
            "regression give tolerance; or return the logits."
        )
    return None
