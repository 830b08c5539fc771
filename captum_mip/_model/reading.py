"""What a condition gets to see of the model's output."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_mip._model.model import Model, map_tensors
from captum_mip._model.squash import Squash, caught, inverted
from captum_mip._model.tape import Tape


@dataclass(frozen=True)
class Reading:
    """The output as the model returns it."""

    model: Model

    def __call__(self, points: Tensor, examples: Tensor) -> Any:
        """The output for [points, features], where point i is near ``examples[i]``."""
        return self.model.run(points, examples)

    @property
    def blur(self) -> float:
        """How much of a margin the model's rounding can cost after what is read here."""
        return 0.0

    def at_input(self, x: Tensor, examples: Tensor) -> Any:
        """The output for the inputs themselves, safe to keep over further passes."""
        return map_tensors(torch.clone, self(x, examples))


@dataclass(frozen=True)
class Scores(Reading):
    """The output as [points, columns], at each example's position.

    Attributes:
        class_dim: The dimension of the output that holds the columns.
        position: [batch, other dimensions], each example's index along those.
    """

    class_dim: int
    position: Tensor

    def __call__(self, points: Tensor, examples: Tensor) -> Tensor:
        return self._columns(
            self._own(self.model.find(super().__call__(points, examples))), examples
        )

    def at_input(self, x: Tensor, examples: Tensor) -> Tensor:
        sample = self.model.sample
        if len(sample) == len(examples) == self.model.layout.n_examples:
            return self._columns(sample, examples)
        return self(x, examples).clone()

    def _own(self, output: Tensor) -> Tensor:
        """[points, ...]. A reshape also restores a batch dimension that was squeezed away."""
        output = output if self.model.node is None else output[self.model.node]
        return output.reshape(-1, *self.model.sample.shape[1:] or (1,))

    def _columns(self, output: Tensor, examples: Tensor) -> Tensor:
        if output.dim() > 2:
            index = (torch.arange(len(output)), *self.position[examples].T)
            output = output.movedim(self.class_dim, -1)[index]
        # Margins are taken in the finer of the two types.
        dtype = torch.promote_types(output.dtype, self.model.layout.dtype)
        return output.reshape(len(examples), -1).to(self.model.layout.device).to(dtype)


@dataclass(frozen=True)
class Unsquashed(Scores):
    """Scores with a final softmax or sigmoid undone: logits, or each column's log-odds.

    ``level`` is the log-odds that will be told apart; None gives the logits of rival classes.
    """

    squash: Squash
    level: float | None

    @property
    def as_odds(self) -> bool:
        return self.level is not None

    @property
    def blur(self) -> float:
        # Near one, neighbouring probabilities lie far apart in log-odds.
        return 8 * torch.finfo(self.model.sample.dtype).eps * (1 + math.exp(self.level or 0))

    def __call__(self, points: Tensor, examples: Tensor) -> Tensor:
        return self._read(points, examples)[0]

    def at_input(self, x: Tensor, examples: Tensor) -> Tensor:
        scores, lost = self._read(x, examples)
        if lost is not None and self.model.gradients and not self.squash.is_log:
            saturated = ((lost == 0) | (lost == 1)).all(dim=1).cpu()
            if saturated.any():
                raise ValueError(
                    f"The model's probabilities are all 0 or 1 for example "
                    f"{int(examples[saturated][0])}, so no gradient reaches the input. Let "
                    "forward_func return the logits."
                )
        return scores.clone()

    def _read(self, points: Tensor, examples: Tensor) -> tuple[Tensor, Tensor | None]:
        """The scores and, where the logits could not be caught, the probabilities."""
        with Tape(points).recording() as tape:
            raw = self.model.run(points, examples)
        output = self.model.find(raw)
        logits = caught(tape, output, self.as_odds)
        if logits is not None:
            return self._columns(self._own(logits), examples), None
        lost = self._columns(self._own(output), examples)
        return inverted(lost, self.squash, 1, self.as_odds), lost
