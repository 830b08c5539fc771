"""Any model output as margins that must stay non-negative.

Every kind of output becomes a classifier's logits. A threshold has the classes 0 (below)
and 1 (above); a tolerance has 0 (too low), 1 (too high) and 2 (within).
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_mip.checks import require_finite
from captum_mip.reading import Reading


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
