"""Conditions on rival classes. Margin j is that against class j."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip.conditions._base import Origin, ScoreCondition


class Leads(ScoreCondition):
    """The target stays ahead of every other class."""

    def margins(self, output: Tensor, origin: Origin) -> Tensor:
        own = origin.target[:, None]
        return (output.gather(1, own) - output).scatter(1, own, torch.inf)


@dataclass(frozen=True)
class Against(Leads):
    """The target stays ahead of one class. ``rivals`` has shape [batch, 1]."""

    rivals: Tensor

    def margins(self, output: Tensor, origin: Origin) -> Tensor:
        rival = self.rivals[origin.examples].to(output.device)
        if (rival[:, 0] == origin.target).any():
            raise ValueError("rival must differ from target, which by default is the prediction.")
        margins = super().margins(output, origin)
        return torch.full_like(margins, torch.inf).scatter(1, rival, margins.gather(1, rival))
