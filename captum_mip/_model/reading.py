"""What a condition gets to see of the model's output."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_mip._model.model import Model
from captum_mip._model.outputs import output_tensor
from captum_mip._model.squash import Squash, unsquashed


@dataclass(frozen=True)
class Reading:
    """The output as the model returns it."""

    model: Model

    def __call__(self, points: Tensor, examples: Tensor) -> Any:
        """The output for [points, features], where point i is near ``examples[i]``."""
        return self.model.run(points, examples)


@dataclass(frozen=True)
class Scores(Reading):
    """The output as [points, columns], at each example's position, with any squash undone.

    Attributes:
        class_dim: The dimension of the output that holds the columns.
        position: [batch, other dimensions], each example's index along those.
    """

    class_dim: int
    position: Tensor
    squash: Squash | None

    def __call__(self, points: Tensor, examples: Tensor) -> Tensor:
        model = self.model
        if self.squash is None:
            output = output_tensor(model.run(points, examples))
        else:
            output = unsquashed(model, points, examples, self.squash)
        if model.node is not None:
            output = output[model.node]
        # A reshape also restores a batch dimension that the model squeezed away.
        output = output.reshape(len(examples), *model.sample.shape[1:] or (1,))
        if output.dim() > 2:
            index = (torch.arange(len(output)), *self.position[examples].T)
            output = output.movedim(self.class_dim, -1)[index]
        return output.to(model.layout.dtype).to(points.device)
