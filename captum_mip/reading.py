"""How a model's output is read: which entries matter, and what they mean."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip.checks import positive_number, real_number, whole_number
from captum_mip.model import Model
from captum_mip.squash import Squash, find_squash, unsquashed
from captum_mip.targets import fit_target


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
    squash: Squash | None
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
            output = unsquashed(self.model, points, examples, self.squash)
        output = self.model.select(output, examples)
        if output.dim() > 2:
            output = output.movedim(self.class_dim, -1).flatten(1, -2)
            output = output[torch.arange(len(output)), self.position[examples]]
        return output.reshape(len(output), -1).to(self.model.layout.dtype).to(points.device)


def read_output(model: Model, spec: OutputSpec, target: Tensor | None) -> Reading:
    """Decide how the output is read, from its shape, its values and what the user said."""
    sample, n_examples = model.sample, model.layout.n_examples
    if not sample.is_floating_point():
        raise ValueError(
            f"forward_func must return scores, not labels; found an output of dtype {sample.dtype}"
            ", from which no gradient reaches the input."
        )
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
    threshold = spec.threshold
    squash = None if spec.tolerance else find_squash(model, class_dim, threshold is not None)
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
