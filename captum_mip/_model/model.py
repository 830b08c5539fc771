"""A forward function on flat points, batched only where that is safe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from captum_mip._region import Layout


@dataclass(frozen=True)
class Model:
    """Calls ``forward_func`` on points near some of the examples.

    Attributes:
        find: Takes from an output the tensor that shows its examples.
        splittable: Examples may be left out and repeated. Otherwise every call sends the full
            batch with the extra arguments unchanged, and one point per example.
        sample: That tensor for the first examples, of shape [examples, ...].
        node: Where the whole input is one example, the entry to read along the output's
            first dimension.
    """

    forward_func: Callable[..., Any]
    find: Callable[[Any], Tensor]
    layout: Layout
    extra_args: tuple[Any, ...]
    splittable: bool = False
    points_per_pass: int = 1
    sample: Tensor = torch.empty(0)
    node: int | None = None

    def inputs(self, examples: Tensor) -> Tensor:
        """[examples, features]: the inputs themselves."""
        layout = self.layout
        tensors = layout.inputs if layout.whole else [part[examples] for part in layout.inputs]
        return layout.flatten(tensors, slice(None))

    def run(self, points: Tensor, examples: Tensor) -> Any:
        """The raw output for [points, features], where point i is near ``examples[i]``."""
        extra_args, lead = self.extra_args, (self.layout.n_examples,)
        if self.splittable and extra_args:
            extra_args = tree_map_only(
                Tensor,
                lambda t: t[examples] if t.layout == torch.strided and t.shape[:1] == lead else t,
                extra_args,
            )
        return self.forward_func(*self.layout.unflatten(points), *extra_args)

    def map(
        self, function: Callable[[Tensor, Tensor], Tensor], points: Tensor, examples: Tensor
    ) -> Tensor:
        """[copies, examples, features] to [copies, examples, ...], in a call that is safe.

        ``function`` takes what :meth:`run` takes, and returns [points, ...].
        """
        if self.splittable or len(examples) == self.layout.n_examples:
            found = function(points.flatten(0, 1), examples.repeat(len(points)))
            return found.unflatten(0, points.shape[:2])
        batch = torch.arange(self.layout.n_examples)
        return function(self.inputs(batch).index_put((examples,), points[0]), batch)[None, examples]

    def copies_per_pass(self, n_examples: int) -> int:
        """How many points per example fit into one call."""
        return max(1, self.points_per_pass // n_examples) if self.splittable else 1
