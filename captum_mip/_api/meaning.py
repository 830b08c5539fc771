"""What the user says about the model's output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from captum_mip._checks import describe, flag, positive_number, real_number, whole_number
from captum_mip._model.squash import NAMED
from captum_mip.conditions import Condition
from captum_mip.conditions._function import Function

Keep = Condition | Callable[[Any, Any], Tensor] | None
Output = Literal["logits", "softmax", "log_softmax", "sigmoid"] | None


@dataclass(frozen=True)
class Meaning:
    """The checked arguments of a constructor that concern the output."""

    threshold: float | None
    tolerance: float | None
    class_dim: int | None
    keep: Condition | None
    output: Output
    gradients: bool

    @classmethod
    def checked(
        cls,
        threshold: float | None,
        tolerance: float | None,
        class_dim: int | None,
        keep: Keep,
        output: Output,
        gradients: bool,
    ) -> Meaning:
        said = {"threshold": threshold, "tolerance": tolerance, "keep": keep}
        if len(given := [name for name, value in said.items() if value is not None]) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other; give one.")
        if class_dim is not None and whole_number("class_dim", class_dim) == 0:
            raise ValueError("class_dim must not be the batch dimension; found 0.")
        if keep is not None and not isinstance(keep, Condition):
            if not callable(keep):
                raise TypeError(f"keep must be a condition or a function; found {describe(keep)}.")
            keep = Function(keep)
        if output is not None and (not isinstance(output, str) or output not in NAMED):
            raise ValueError(f"output must be one of {list(NAMED)}; found {describe(output)}.")
        return cls(
            None if threshold is None else real_number("threshold", threshold),
            None if tolerance is None else positive_number("tolerance", tolerance),
            None if class_dim is None else int(class_dim),
            keep,
            output,
            flag("gradients", gradients),
        )

    @property
    def is_of_a_value(self) -> bool:
        return self.threshold is not None or self.tolerance is not None
