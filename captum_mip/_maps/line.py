"""The course of a prompt: one step, whose points lie on the line to the baselines."""

import torch
from torch import Tensor

from captum_mip._maps.towards import Towards


class Line(Towards):
    """A box that holds a prompt's last token while it frees the others credits that token with
    the whole answer, as the prediction is made at its place. So all move together.
    """

    def per_step(self, n_points: int) -> int:
        return n_points

    def trusted(self, gradients: Tensor, moves: Tensor, margins: Tensor, weights: Tensor) -> Tensor:
        """A language model's gradient has spikes that its margins do not follow. So each gradient
        only says which groups count, and the margins at the neighbouring points say how much.
        """
        if len(gradients) == 1:
            return gradients
        changes = (torch.gradient(margins, dim=0)[0] * weights).sum(dim=2, keepdim=True)
        sizes = self.region.groups.sum(gradients * moves).abs().sum(dim=2, keepdim=True)
        return gradients * (changes.abs() / sizes.where(sizes > 0, 1))
