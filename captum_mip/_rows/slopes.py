"""The margins at some points and their slopes there, here by autograd."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from captum_mip._checks import require_finite

if TYPE_CHECKING:
    from captum_mip._rows.probe import Probe

NO_GRADIENT = (
    "No gradient reaches the input: the output of forward_func is cut off from it, as by no_grad, "
    "detach, NumPy or argmax. Return the logits as the model computes them, or give the "
    "constructor gradients=False. Of a layer, only the tensors that are not nested count, so not "
    "an LSTM's (h, c): take the layer before it."
)
NEAR = " at a point near the input (see noise_std, bounds, baselines)"


def weighted(margins: Tensor, weights: Tensor) -> Tensor:
    """The sum over the last dimension, in which a margin without weight may be infinite."""
    return (margins.where(weights != 0, 0) * weights).sum(dim=-1)


def tangent_limit(
    probe: Probe, points: Tensor, margins: Tensor, weights: Tensor, gradient: Tensor
) -> Tensor:
    """Equation (3.9), [copies, examples]: the margin at x + n, plus h · n."""
    return weighted(margins, weights) + (gradient * (points - probe.region.x)).sum(dim=-1)


class Slopes(ABC):
    """``points`` are [copies, examples, features], and ``margins`` [copies, examples, rivals]."""

    _probe: Probe
    points: Tensor
    margins: Tensor

    @abstractmethod
    def gradient(self, weights: Tensor) -> Tensor:
        """h, shaped like the points: how fast the margins fall, summed by ``weights``."""

    def tangent(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """h, and its :func:`tangent_limit`."""
        gradient, points = self.gradient(weights), self.points.detach()
        return gradient, tangent_limit(self._probe, points, self.margins, weights, gradient)


class Graph(Slopes):
    """One forward pass, which is kept so that each further rival costs only a backward pass.

    A check for NaN waits for the device, so a caller with many passes may do it for them all.
    """

    def __init__(self, probe: Probe, points: Tensor, is_checked: bool = True) -> None:
        self._probe, self.points = probe, points.detach().requires_grad_()
        self._is_checked = is_checked
        self._margins = self._forward()
        if not self._margins.requires_grad:
            raise ValueError(NO_GRADIENT)
        self.margins = self._margins.detach()
        if is_checked:
            probe.check(self.margins, NEAR)

    def _forward(self) -> Tensor:
        try:
            return self._probe.forward(self.points)
        except RuntimeError as error:
            # Torch's own advice here is to detach, which would only cut the gradient.
            if "numpy()" in str(error):
                raise ValueError(NO_GRADIENT) from error
            raise

    def gradient(self, weights: Tensor) -> Tensor:
        cotangent = -weights.expand_as(self._margins)
        try:
            (gradient,) = torch.autograd.grad(
                self._margins, self.points, cotangent, retain_graph=True, allow_unused=True
            )
        except Exception:
            # Compiled graphs and some custom functions allow one backward pass each.
            # Any other fault is raised again here.
            margins = self._forward()
            (gradient,) = torch.autograd.grad(margins, self.points, cotangent, allow_unused=True)
        if gradient is None:
            raise ValueError(NO_GRADIENT)
        if self._is_checked:
            check_gradient(self._probe, gradient)
        return gradient


def check_gradient(probe: Probe, gradient: Tensor) -> None:
    """Raise unless [copies, examples, features] is finite."""
    require_finite("The model's gradient", gradient.transpose(0, 1), probe.region.examples)
