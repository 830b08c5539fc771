"""A model under a condition: from points to margins."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_mip._model.model import map_tensors
from captum_mip._model.reading import Reading
from captum_mip._region import Tensors
from captum_mip.conditions import Condition, Origin


@dataclass(frozen=True)
class Question:
    """What one call asks.

    Attributes:
        target: [batch]; None leaves it to the condition.
        clean: Under a ``NoiseTunnel``, the inputs without noise.
        codes: The features that the model casts to integers, if any.
    """

    reading: Reading
    condition: Condition
    target: Tensor | None
    clean: Tensors | None = None
    codes: Tensor | None = None


class Margins:
    """The margins of points near a block of consecutive ``examples``, whose input is ``x``."""

    @torch.no_grad()
    def __init__(self, question: Question, x: Tensor, examples: Tensor) -> None:
        self.reading, self.condition = question.reading, question.condition
        self._x, self._first = x, int(examples[0])
        layout, self._clean = self.reading.model.layout, None
        output = decisive = self.reading.at_input(x, examples)
        if question.clean is not None:
            self._clean = layout.flatten(question.clean, slice(self._first, self._first + len(x)))
            decisive = self._rerun(self._clean, examples)
        if question.target is None:
            target = self.condition.default_target(decisive, examples)
        else:
            target = question.target[examples]
        self._start = Origin(output, decisive, target.to(x.device), examples, layout.n_examples)
        self._last = self._start
        self.target, self.at_input = self._start.target, self._of(output, self._start)

    def __call__(self, points: Tensor, examples: Tensor) -> Tensor:
        """[points, features] to [points, rivals], where point i is near ``examples[i]``."""
        origin = self._origin(examples)
        return self._of(self.reading(points, examples), origin)

    def _of(self, output: object, origin: Origin) -> Tensor:
        with self.reading.model.users_defaults:
            margins = self.condition.margins(output, origin)
        return margins.to(self._x.dtype).to(self._x.device)

    @torch.no_grad()
    def _origin(self, examples: Tensor) -> Origin:
        if not torch.equal(examples, self._last.examples):
            index = examples - self._first
            output = decisive = self._part(self._start.output, self._x, examples)
            if self._clean is not None:
                decisive = self._part(self._start.decisive, self._clean, examples)
            self._last = Origin(output, decisive, self.target[index], examples, self._start.batch)
        return self._last

    def _part(self, output: Any, x: Tensor, examples: Tensor) -> Any:
        """Only of a tensor is it known which part belongs to which example."""
        index = examples - self._first
        if isinstance(output, Tensor) and output.shape[:1] == x.shape[:1]:
            return output[index]
        return self._rerun(x[index], examples)

    def _rerun(self, points: Tensor, examples: Tensor) -> Any:
        return map_tensors(torch.clone, self.reading(points, examples))
