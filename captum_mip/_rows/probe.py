"""The margins of a region's examples, and their gradients, at the input and near it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from captum_mip._checks import require_finite
from captum_mip._model.model import Model
from captum_mip._region import Region
from captum_mip._rows.question import Margins, Question

NO_GRADIENT = (
    "No gradient reaches the input: the output of forward_func is cut off from it, as by no_grad, "
    "detach, NumPy or argmax. Return the logits as the model computes them. Of a layer, only the "
    "tensors that are not nested count, so not an LSTM's (h, c): take the layer before it."
)
_NEAR = " at a point near the input (see noise_std, bounds)"


@dataclass(frozen=True)
class Probe:
    """A region under a question.

    Attributes:
        margins: [examples, rivals] at the input; infinite for what is no rival.
        target: [examples].
    """

    region: Region
    function: Margins
    margins: Tensor
    target: Tensor

    @classmethod
    def start(cls, question: Question, region: Region) -> "Probe":
        function = Margins(question, region.x, region.examples)
        probe = cls(region, function, function.at_input, function.target)
        if probe.margins.isposinf().all(dim=1).any() and not probe.margins.isnan().any():
            raise ValueError(
                "The model's output is not finite, or rules out every rival, for example "
                f"{int(region.examples[probe.margins.isposinf().all(dim=1).cpu()][0])}."
            )
        probe.check(probe.margins[None], "")
        return probe

    def take(self, index: slice | Tensor) -> "Probe":
        """The probe of some examples."""
        margins, target = self.margins[index], self.target[index]
        return Probe(self.region.take(index), self.function, margins, target)

    @property
    def model(self) -> Model:
        return self.function.reading.model

    @property
    def n_rivals(self) -> int:
        """The most that any example has."""
        return int(self.margins.isfinite().sum(dim=1).max())

    def nearest_rivals(self, count: int) -> Tensor:
        """[examples, count]: the rivals with the smallest margins at the input."""
        return self.margins.topk(count, largest=False).indices

    def single(self, rivals: Tensor) -> Tensor:
        """[..., rivals]: weights that pick one rival for each entry of ``rivals``."""
        return one_hot(rivals, self.margins.shape[1]).to(self.margins.dtype)

    def passes(self, items: Sequence[int]) -> Iterator[Sequence[int]]:
        """``items``, one per copy, in runs that fit into one pass."""
        size = self.model.copies_per_pass(len(self.margins))
        return (items[start : start + size] for start in range(0, len(items), size))

    def forward(self, points: Tensor) -> Tensor:
        """[copies, examples, features] to [copies, examples, rivals], in one pass."""
        return self.model.map(self.function, points, self.region.examples)

    @torch.no_grad()
    def margins_at(self, points: Tensor) -> Tensor:
        """As :meth:`forward`, in as many passes as it takes and without a gradient."""
        size = self.model.copies_per_pass(len(self.margins))
        return torch.cat([self.forward(some) for some in points.split(size)])

    def check(self, margins: Tensor, where: str) -> None:
        """Raise unless each point of [copies, examples, rivals] has a finite lowest margin."""
        require_finite(f"The model's output{where}", margins.amin(dim=2).T, self.region.examples)


def weighted(margins: Tensor, weights: Tensor) -> Tensor:
    """The sum over the last dimension, in which a margin without weight may be infinite."""
    return (margins.where(weights != 0, 0) * weights).sum(dim=-1)


class Graph:
    """One forward pass at ``points`` of shape [copies, examples, features].

    It is kept, so that each further rival costs only a backward pass.
    """

    def __init__(self, probe: Probe, points: Tensor) -> None:
        self._probe, self.points = probe, points.detach().requires_grad_()
        self._margins = self._forward()
        if not self._margins.requires_grad:
            raise ValueError(NO_GRADIENT)
        self.margins = self._margins.detach()
        probe.check(self.margins, _NEAR)

    def _forward(self) -> Tensor:
        try:
            return self._probe.forward(self.points)
        except RuntimeError as error:
            # Torch's own advice here is to detach, which would only cut the gradient.
            if "numpy()" in str(error):
                raise ValueError(NO_GRADIENT) from error
            raise

    def gradient(self, weights: Tensor) -> Tensor:
        """h, shaped like the points: how fast the margins fall, summed by ``weights``."""
        cotangent = -weights.expand_as(self._margins)
        try:
            (gradient,) = torch.autograd.grad(
                self._margins, self.points, cotangent, retain_graph=True, allow_unused=True
            )
        except Exception as error:
            if "checkpoint" in str(error).lower() and ".grad()" in str(error):
                raise RuntimeError("Gradient checkpointing needs use_reentrant=False.") from error
            # Compiled graphs and some custom functions allow one backward pass each.
            # Any other fault is raised again here.
            margins = self._forward()
            (gradient,) = torch.autograd.grad(margins, self.points, cotangent, allow_unused=True)
        if gradient is None:
            raise ValueError(NO_GRADIENT)
        examples = self._probe.region.examples
        require_finite("The model's gradient", gradient.transpose(0, 1), examples)
        return gradient

    def tangent(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Equation (3.9): h, and the limit [copies, examples], the margin at x + n plus h · n."""
        gradient, noise = self.gradient(weights), self.points.detach() - self._probe.region.x
        return gradient, weighted(self.margins, weights) + (gradient * noise).sum(dim=-1)
