"""From what the user said and the model returned, to a reading and a condition."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_mip._api.options import Options, extra_args
from captum_mip._api.targets import Target, fit_target, parse_target
from captum_mip._checks import describe, positive_number, real_number, whole_number
from captum_mip._model.model import Model
from captum_mip._model.outputs import fingerprint, output_tensor
from captum_mip._model.reading import Reading, Scores
from captum_mip._model.squash import Squash, find_squash
from captum_mip._model.trial import bind
from captum_mip._region import Tensors
from captum_mip._rows.question import Question
from captum_mip.conditions import Condition, ScoreCondition
from captum_mip.conditions._classes import Against, Leads
from captum_mip.conditions._function import Function
from captum_mip.conditions._values import Binary, Odds, Threshold, Tolerance

Keep = Condition | Callable[[Any, Any], Tensor] | None


@dataclass(frozen=True)
class Meaning:
    """What the user said about the output."""

    threshold: float | None
    tolerance: float | None
    class_dim: int | None
    keep: Condition | None

    @classmethod
    def checked(
        cls, threshold: float | None, tolerance: float | None, class_dim: int | None, keep: Keep
    ) -> "Meaning":
        said = {"threshold": threshold, "tolerance": tolerance, "keep": keep}
        if len(given := [name for name, value in said.items() if value is not None]) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other; give one.")
        if class_dim is not None and whole_number("class_dim", class_dim) == 0:
            raise ValueError("class_dim must not be the batch dimension; found 0.")
        if keep is not None and not isinstance(keep, Condition):
            if not callable(keep):
                raise TypeError(f"keep must be a condition or a function; found {describe(keep)}.")
            keep = Function(keep)
        return cls(
            None if threshold is None else real_number("threshold", threshold),
            None if tolerance is None else positive_number("tolerance", tolerance),
            None if class_dim is None else int(class_dim),
            keep,
        )

    @property
    def is_of_a_value(self) -> bool:
        return self.threshold is not None or self.tolerance is not None

    def ask(
        self, forward_func: Callable[..., Any], inputs: Tensors, target: Target, options: Options
    ) -> Question:
        """Check the arguments, try the model, and settle what is asked of it."""
        indices, rivals = parse_target(target), parse_target(options.get("rival"), "rival")
        extra, size = extra_args(options), options.get("internal_batch_size")
        size = None if size is None else whole_number("internal_batch_size", size, least=1)
        if rivals is not None and (self.is_of_a_value or self.keep is not None):
            raise ValueError("rival names a class, and excludes threshold, tolerance and keep.")
        if self.keep is None or isinstance(self.keep, ScoreCondition):
            model, indices = bind(forward_func, output_tensor, inputs, extra, size, indices)
            return self._about_scores(model, indices, rivals)
        if indices is not None:
            raise ValueError("target has no meaning beside this keep, which picks what it needs.")
        model, _ = bind(forward_func, fingerprint, inputs, extra, size, None)
        return Question(Reading(model), self.keep, None)

    def _about_scores(self, model: Model, target: Tensor | None, rivals: Tensor | None) -> Question:
        sample, n_examples = model.sample, model.layout.n_examples
        if not sample.is_floating_point():
            raise ValueError(
                "forward_func must return scores, not labels; found an output of dtype "
                f"{sample.dtype}, from which no gradient reaches the input."
            )
        if not sample.numel():
            raise ValueError(f"The model's output must not be empty; found {describe(sample)}.")
        is_binary = sample.dim() == 1 and not self.is_of_a_value
        shape = sample.shape[1:] or torch.Size([2 if is_binary else 1])
        class_dim = self._class_dim(shape)
        position, column = _locate(target, n_examples, shape, class_dim)
        n_columns = 1 if is_binary else shape[class_dim - 1]
        if column is None and n_columns > 1 and self.tolerance is not None:
            raise ValueError(f"target must pick one of the {n_columns} output columns; found None.")
        has_threshold = self.threshold is not None
        squash = None if self.tolerance else find_squash(model, class_dim, has_threshold)
        condition = self.keep or (Binary() if is_binary else self._condition(n_columns, squash))
        if rivals is not None:
            if n_columns == 1:
                raise ValueError("rival names one of several classes; the output has one column.")
            condition = Against(fit_target(rivals, n_examples, [n_columns], "rival"))
        return Question(Scores(model, class_dim, position, squash), condition, column)

    def _condition(self, n_columns: int, squash: Squash | None) -> Condition:
        if self.tolerance is not None:
            return Tolerance(self.tolerance)
        if self.threshold is None:
            return Threshold(0.0) if n_columns == 1 or squash == "sigmoid" else Leads()
        if squash is None:
            return Threshold(self.threshold)
        if not 0 < self.threshold < 1:
            raise ValueError(
                f"threshold must lie between 0 and 1, as the outputs are probabilities; found "
                f"{self.threshold}."
            )
        level = math.log(self.threshold / (1 - self.threshold))
        return Odds(level) if squash == "softmax" else Threshold(level)

    def _class_dim(self, shape: torch.Size) -> int:
        """Counted with the batch dimension, as the user counts it."""
        n_dims = len(shape) + 1
        if self.class_dim is not None:
            if not -n_dims < self.class_dim < n_dims:
                raise ValueError(
                    f"class_dim must be one of the dimensions 1 to {n_dims - 1} of the output; "
                    f"found {self.class_dim}."
                )
            return self.class_dim % n_dims
        candidates = [dim for dim, size in enumerate(shape, start=1) if size > 1]
        if len(candidates) > 1 and not self.is_of_a_value:
            raise ValueError(
                f"class_dim must say which dimension of an output of shape {('N', *shape)} holds "
                "the classes (1 for segmentation, -1 for token labels); found None. If none does, "
                "give threshold or tolerance."
            )
        return candidates[0] if candidates else 1


def _locate(
    target: Tensor | None, n_examples: int, shape: torch.Size, class_dim: int
) -> tuple[Tensor, Tensor | None]:
    """Split ``target`` into each example's position and its class or column."""
    n_columns = shape[class_dim - 1]
    if shape.numel() == n_columns and (target is None or target.shape[1] == 1):
        position = torch.zeros(n_examples, len(shape) - 1, dtype=torch.long)
        return position, None if target is None else fit_target(target, n_examples, [n_columns])[
            :, 0
        ]
    if target is None:
        raise ValueError(
            f"target must be a tuple that names one entry of an output of shape {tuple(shape)} "
            "per example, such as (class, row, column); found None."
        )
    indices = fit_target(target, n_examples, shape)
    return indices[:, torch.arange(len(shape)) != class_dim - 1], indices[:, class_dim - 1]
