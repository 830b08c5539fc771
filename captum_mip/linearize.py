"""The margins of a block of examples, and their gradients, at the input and near it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip.block import Block
from captum_mip.checks import require_finite
from captum_mip.margins import Goal
from captum_mip.reading import Reading

NO_GRADIENT = (
    "No gradient reaches the input: the output of forward_func is cut off from it, as by no_grad, "
    "detach, NumPy or argmax. Return the logits as the model computes them. Of a layer, only the "
    "tensors that are not nested count, so not an LSTM's (h, c)."
)


class Graph:
    """One forward pass at ``points`` of shape [copies, examples, features].

    It is kept, so that each further rival costs only a backward pass.
    """

    def __init__(self, reading: Reading, block: Block, points: Tensor, goal: Goal | None) -> None:
        self._reading, self._examples = reading, block.examples
        self.points = points.detach().requires_grad_()
        columns = self._forward()
        if not columns.requires_grad:
            raise ValueError(NO_GRADIENT)
        self._where = "" if goal is None else " at a point near the input (see noise_std, bounds)"
        self.goal = goal or Goal.at_input(reading, columns[0], block.examples)
        self._margins = self.goal.margins(columns)
        self.margins = self._margins.detach()
        self._require_finite("output", self.margins)

    def _require_finite(self, what: str, values: Tensor) -> None:
        require_finite(f"The model's {what}{self._where}", values.transpose(0, 1), self._examples)

    def _forward(self) -> Tensor:
        try:
            return _columns(self._reading, self.points, self._examples)
        except RuntimeError as error:
            # Torch's own advice here is to detach, which would only cut the gradient.
            if "numpy()" in str(error):
                raise ValueError(NO_GRADIENT) from error
            raise

    def gradient(self, weights: Tensor) -> Tensor:
        """h = ∇(f_j − f_c) at each point, averaged over the rivals j by ``weights``."""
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
            margins = self.goal.margins(self._forward())
            (gradient,) = torch.autograd.grad(margins, self.points, cotangent, allow_unused=True)
        if gradient is None:
            raise ValueError(NO_GRADIENT)
        self._require_finite("gradient", gradient)
        return gradient


def _columns(reading: Reading, points: Tensor, examples: Tensor) -> Tensor:
    columns = reading.columns(points.flatten(0, 1), examples.repeat(len(points)))
    return columns.unflatten(0, points.shape[:2])


@dataclass(frozen=True)
class Subject:
    """A block under explanation. ``margins`` are those at the input: [examples, classes]."""

    block: Block
    goal: Goal
    margins: Tensor

    @classmethod
    def start(cls, reading: Reading, block: Block) -> tuple["Subject", Graph]:
        """The subject, and the forward pass at the input that settled its classes."""
        graph = Graph(reading, block, block.x[None], goal=None)
        return cls(block, graph.goal, graph.margins[0]), graph

    def pick(self, index: int) -> "Subject":
        """The subject of one example."""
        return Subject(self.block.pick(index), self.goal.pick(index), self.margins[index][None])

    @property
    def is_rival(self) -> Tensor:
        """[examples, classes]: every class but the one to keep."""
        classes = torch.arange(self.margins.shape[1], device=self.margins.device)
        return classes != self.goal.classes[:, None]

    def nearest_rivals(self, count: int) -> Tensor:
        """[examples, count]: the rivals with the smallest margins at the input."""
        return self.margins.masked_fill(~self.is_rival, torch.inf).topk(count, largest=False)[1]

    def single(self, rivals: Tensor) -> Tensor:
        """Weights that pick one rival for each entry of ``rivals``."""
        weights = self.margins.new_zeros(*rivals.shape, self.margins.shape[1])
        return weights.scatter_(-1, rivals[..., None], 1.0)

    def passes(self, items: Sequence[int]) -> Iterator[Sequence[int]]:
        """``items``, one per copy, in runs that fit into one pass."""
        size = self.goal.reading.model.copies_per_pass(len(self.block.x))
        return (items[start : start + size] for start in range(0, len(items), size))

    def graph(self, points: Tensor) -> Graph:
        """A forward pass at ``points``, which must fit into one."""
        return Graph(self.goal.reading, self.block, points, self.goal)

    @torch.no_grad()
    def margins_at(self, points: Tensor) -> Tensor:
        """The margins at any number of points of shape [copies, examples, features]."""
        runs = (points[run[0] : run[-1] + 1] for run in self.passes(range(len(points))))
        columns = [_columns(self.goal.reading, run, self.block.examples) for run in runs]
        return self.goal.margins(torch.cat(columns))
