"""A forward function as a map from flat rows to outputs, batched only where that is safe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_mip.features import Layout
from captum_mip.outputs import output_tensor


@dataclass(frozen=True)
class Model:
    """Calls ``forward_func`` on points near some of the examples.

    Attributes:
        splittable: Rows may be left out and repeated. Otherwise every call sends the full
            batch with the extra arguments unchanged, and one point per example.
        sample: The output for the first examples, of shape [examples, ...].
        row: Where the whole input is one example, the row of the output to read.
    """

    forward_func: Callable[..., Any]
    layout: Layout
    extra_args: tuple[Any, ...]
    splittable: bool = False
    rows_per_pass: int = 1
    sample: Tensor = torch.empty(0)
    row: int | None = None

    def __call__(self, points: Tensor, examples: Tensor) -> Tensor:
        """The outputs for ``points``, where point i is near example ``examples[i]``."""
        return self.select(self.run(points, examples), examples)

    def run(self, points: Tensor, examples: Tensor) -> Tensor:
        """The model's own output tensor."""
        n_examples, extra_args = self.layout.n_examples, self.extra_args
        if self.splittable:
            extra_args = map_tensors(
                lambda arg: arg[examples] if _is_batched(arg, n_examples) else arg, extra_args
            )
        elif len(points) < n_examples:
            batch = self.layout.flatten(self.layout.inputs, slice(None))
            points = batch.index_put((examples,), points)
        return output_tensor(self.forward_func(*self.layout.unflatten(points), *extra_args))

    def select(self, output: Tensor, examples: Tensor) -> Tensor:
        """The part of the model's own output that belongs to ``examples``."""
        if self.row is not None:
            output = output[self.row]
        elif not self.splittable and len(examples) < self.layout.n_examples:
            output = output[examples]
        # A reshape also restores a batch dimension that the model squeezed away.
        return output.reshape(len(examples), *self.sample.shape[1:])

    def copies_per_pass(self, n_examples: int) -> int:
        """How many points per example fit into one call."""
        return max(1, self.rows_per_pass // n_examples) if self.splittable else 1


def _is_batched(tensor: Tensor, n_rows: int) -> bool:
    return tensor.layout == torch.strided and tensor.shape[:1] == (n_rows,)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Apply ``function`` to the tensors in nested tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(function, item) for item in value)
    return value
