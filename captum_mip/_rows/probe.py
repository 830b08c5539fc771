"""The margins of a region's examples, and their gradients, at the input and near it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from captum_mip._checks import require_finite
from captum_mip._model.model import Model
from captum_mip._region import Region
from captum_mip._rows.differences import Differences
from captum_mip._rows.question import Margins, Question
from captum_mip._rows.slopes import Graph, Slopes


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
    def start(cls, question: Question, region: Region) -> Probe:
        function = Margins(question, region.x, region.examples)
        probe = cls(region, function, function.at_input, function.target)
        if probe.margins.isposinf().all(dim=1).any() and not probe.margins.isnan().any():
            raise ValueError(
                "The model's output is not finite, or rules out every rival, for example "
                f"{int(region.examples[probe.margins.isposinf().all(dim=1).cpu()][0])}."
            )
        probe.check(probe.margins[None], "")
        return probe

    def take(self, index: slice | Tensor) -> Probe:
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

    def slopes(self, points: Tensor, others: Tensor | None = None) -> Slopes:
        """At points that fit into one pass. Differences step to ``others``, by default nearby."""
        return Graph(self, points) if self.model.gradients else Differences(self, points, others)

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
