"""Conditions on one value. Margin 0 is lost by falling too low, and 1 by rising too high."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip.conditions._base import Origin, ScoreCondition


class _OnValue(ScoreCondition):
    def signs(self, margins: Tensor) -> Tensor:
        return margins.new_tensor([1, -1])

    @staticmethod
    def value(output: Tensor, target: Tensor) -> Tensor:
        """[points, 1] from [points, columns]."""
        return output.gather(1, target[:, None])


def _on_side(drift: Tensor, above: Tensor) -> Tensor:
    """The margins for ``drift``, of shape [points, 1], to stay above zero or else below."""
    return torch.cat([drift.where(above, torch.inf), (-drift).where(~above, torch.inf)], dim=1)


@dataclass(frozen=True)
class Threshold(_OnValue):
    """The target column stays on its side of ``level``."""

    level: float

    def margins(self, output: Tensor, origin: Origin) -> Tensor:
        above = self.value(origin.decisive, origin.target) > self.level
        return _on_side(self.value(output, origin.target) - self.level, above)


class Binary(_OnValue):
    """A single logit keeps the sign of the target class, 0 or 1."""

    def default_target(self, output: Tensor, examples: Tensor) -> Tensor:
        return (output[:, 0] > 0).long()

    def margins(self, output: Tensor, origin: Origin) -> Tensor:
        return _on_side(output, origin.target[:, None] == 1)


@dataclass(frozen=True)
class Tolerance(_OnValue):
    """The target column stays within ``width`` of its value at the input."""

    width: float

    def margins(self, output: Tensor, origin: Origin) -> Tensor:
        drift = self.value(output, origin.target) - self.value(origin.output, origin.target)
        return torch.cat([self.width + drift, self.width - drift], dim=1)


@dataclass(frozen=True)
class Near(Tolerance):
    """One value that may be a logit or a regression stays near where it is."""

    width: float = 0.0
    room = 0.25
