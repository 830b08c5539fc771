"""What every condition is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Origin:
    """What is known at the input, with one entry for each point under test.

    Attributes:
        output: The output at the point's input.
        decisive: The output that settles which prediction is meant. It is ``output``, but
            under a ``NoiseTunnel`` that of the input without noise.
        target: [points], the class or column to explain.
        examples: [points], the place of the point's input in the batch.
        batch: The number of examples in it.
    """

    output: Any
    decisive: Any
    target: Tensor
    examples: Tensor
    batch: int


class Condition(ABC):
    """A statement about the model's raw output. Pass an instance as ``keep``."""

    # The share of a margin's fall over the region that it may lose on top of its own size.
    room = 0.0

    @abstractmethod
    def margins(self, output: Any, origin: Origin) -> Tensor:
        """[points, rivals]: the statement holds where none is negative.

        A margin that is infinite at the input is no rival.
        """

    def default_target(self, output: Any, examples: Tensor) -> Tensor:
        """[examples]: the target where none is given, from the output at the input."""
        return torch.full_like(examples, -1)

    def signs(self, margins: Tensor) -> Tensor:
        """[rivals]: −1 for a margin that falls as the explained value rises, and otherwise 1."""
        return margins.new_ones(margins.shape[-1])


class ScoreCondition(Condition):
    """A statement about scores of shape [points, columns], with a final softmax undone."""

    def default_target(self, output: Tensor, examples: Tensor) -> Tensor:
        return output.argmax(dim=1)
