"""A user's function as a condition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from captum_mip._checks import describe
from captum_mip.conditions._base import Condition, Origin


@dataclass(frozen=True)
class Function(Condition):
    """The margins are ``keep(output, original)``."""

    keep: Callable[[Any, Any], Tensor]

    def margins(self, output: Any, origin: Origin) -> Tensor:
        margins, count = self.keep(output, origin.output), len(origin.examples)
        is_real = isinstance(margins, Tensor) and margins.is_floating_point() and margins.numel()
        if not is_real or (count > 1 and margins.shape[:1] != (count,)):
            raise TypeError(
                f"keep must return floating-point margins of shape [N] or [N, k], here with N = "
                f"{count}; found {describe(margins)}. For a >= b, return a - b."
            )
        return margins.reshape(count, -1)
