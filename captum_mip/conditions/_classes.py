"""Conditions on rival classes. Margin j is that against class j."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._checks import whole_number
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


class TopK(Leads):
    """The target stays ahead of all but the k − 1 strongest other classes at the input.

    So it stays among the ``k`` highest.
    """

    def __init__(self, k: int) -> None:
        self.k = whole_number("k", k, least=1)

    def margins(self, output: Tensor, origin: Origin) -> Tensor:
        if self.k >= output.shape[1]:
            raise ValueError(f"k must be less than the {output.shape[1]} classes; found {self.k}.")
        others = origin.decisive.scatter(1, origin.target[:, None], -torch.inf)
        return super().margins(output, origin).scatter(1, others.topk(self.k - 1)[1], torch.inf)
