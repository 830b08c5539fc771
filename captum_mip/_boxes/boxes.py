"""The boxes of a block, and the step from rows that differ by example to the LP package."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

import torch
from torch import Tensor

from captum_mip import _lp as lp

Guarantee = Literal["proved", "tested", "sampled", "linearised"]


@dataclass(frozen=True)
class Facts:
    """What is known of one example's box. Each is described in ``Explanation``."""

    guarantee: Guarantee
    objective: float
    rivals: tuple[int, ...]
    exact: bool
    slack: float = 0.0
    reason: str | None = None
    counterexample_class: int = -1


@dataclass(frozen=True)
class Boxes:
    """The tensors are [examples, features], and ``examples`` their places in the batch.

    The ends for each feature alone are known without gradients, and are otherwise the box's.
    """

    examples: Tensor
    lower: Tensor
    upper: Tensor
    counterexample: Tensor
    alone_lower: Tensor
    alone_upper: Tensor
    facts: list[Facts]

    @classmethod
    def of(
        cls,
        examples: Tensor,
        lower: Tensor,
        upper: Tensor,
        facts: list[Facts],
        counterexample: Tensor | None = None,
    ) -> Boxes:
        met = lower * torch.nan if counterexample is None else counterexample
        return cls(examples, lower, upper, met, lower, upper, facts)

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        """All of ``parts``, in the order of their examples."""
        order = torch.cat([part.examples for part in parts]).argsort()
        facts = [each for part in parts for each in part.facts]
        names = [field.name for field in fields(cls) if field.name != "facts"]
        tensors = {
            name: torch.cat([getattr(part, name) for part in parts])[order] for name in names
        }
        return cls(**tensors, facts=[facts[index] for index in order.tolist()])


@dataclass(frozen=True)
class Cuts:
    """Rows ``coefficients · widths <= limits``, and a cap on each width.

    Attributes:
        coefficients: [examples, rows, 2 groups].
        limits: [examples, rows]; infinite for a row that an example lacks.
        caps: [examples, 2 groups].
    """

    coefficients: Tensor
    limits: Tensor
    caps: Tensor

    def loads(self, widths: Tensor) -> Tensor:
        """[examples, rows]: what a box takes of each row's limit."""
        return (self.coefficients @ widths[..., None])[..., 0]

    def solve(self, backend: lp.Solver) -> Tensor:
        """[examples, 2 groups]: each example's widths of largest volume."""
        arrays = (
            t.detach().cpu().double().numpy() for t in (self.coefficients, self.limits, self.caps)
        )
        found = [
            torch.from_numpy(lp.largest_volume(a, b, c, backend))
            for a, b, c in zip(*arrays, strict=True)
        ]
        return torch.stack(found).to(self.caps.dtype).to(self.caps.device)


def log_volume(widths: Tensor) -> Tensor:
    """[examples]: the mean logarithm of the widths that are not zero."""
    return widths.where(widths > 0, 1).log().sum(dim=1) / (widths > 0).sum(dim=1).clamp_min(1)
