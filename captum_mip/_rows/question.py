"""A model under a condition: from points to margins."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._model.reading import Reading
from captum_mip.conditions import Condition, Origin


@dataclass(frozen=True)
class Question:
    """What one call asks. ``target`` has shape [batch]; None leaves it to the condition."""

    reading: Reading
    condition: Condition
    target: Tensor | None


class Margins:
    """The margins of points near a block of consecutive ``examples``, whose input is ``x``."""

    @torch.no_grad()
    def __init__(self, question: Question, x: Tensor, examples: Tensor) -> None:
        self.reading, self.condition = question.reading, question.condition
        self._x, self._first = x, int(examples[0])
        output = self.reading(x, examples)
        if question.target is None:
            target = self.condition.default_target(output, examples)
        else:
            target = question.target[examples]
        self._start = self._last = Origin(output, target.to(x.device), examples)
        self.target, self.at_input = self._start.target, self._of(output, self._start)

    def __call__(self, points: Tensor, examples: Tensor) -> Tensor:
        """[points, features] to [points, rivals], where point i is near ``examples[i]``."""
        origin = self._origin(examples)
        return self._of(self.reading(points, examples), origin)

    def _of(self, output: object, origin: Origin) -> Tensor:
        return self.condition.margins(output, origin).to(self._x.dtype).to(self._x.device)

    @torch.no_grad()
    def _origin(self, examples: Tensor) -> Origin:
        if not torch.equal(examples, self._last.examples):
            index, output = examples - self._first, self._start.output
            # Only of a tensor is it known which part belongs to which example.
            is_plain = isinstance(output, Tensor) and output.shape[:1] == self._x.shape[:1]
            output = output[index] if is_plain else self.reading(self._x[index], examples)
            self._last = Origin(output, self.target[index], examples)
        return self._last
