"""A forward function on flat points, batched only where that is safe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from captum_mip._model.device import Defaults
from captum_mip._model.outputs import from_array
from captum_mip._region import Layout

OnPoints = Callable[[Tensor, Tensor], Tensor]


class NotSplittableError(ValueError):
    """Points that were sent together did not give what each gives alone."""


@dataclass(frozen=True)
class Model:
    """Calls ``forward_func`` on points near some of the examples.

    Attributes:
        find: Takes from an output the tensor that shows its examples.
        gradients: The model may be differentiated.
        users_defaults: The context in which the user's code runs.
        splittable: Examples may be left out and repeated. Otherwise every call sends the full
            batch with the extra arguments unchanged, and one point per example.
        sample: That tensor for the first examples, of shape [examples, ...].
        cost: Of a pass for one point; see :attr:`Tape.cost`.
        node: Where the whole input is one example, the entry to read along the output's
            first dimension.
    """

    forward_func: Callable[..., Any]
    find: Callable[[Any], Tensor]
    layout: Layout
    extra_args: tuple[Any, ...]
    gradients: bool
    users_defaults: Defaults
    splittable: bool = False
    points_per_pass: int = 1
    sample: Tensor = torch.empty(0)
    cost: int = 1
    node: int | None = None
    _checked: list[bool] = field(default_factory=list, init=False)

    def inputs(self, examples: Tensor) -> Tensor:
        """[examples, features]: the inputs themselves."""
        layout = self.layout
        tensors = layout.inputs if layout.whole else [part[examples] for part in layout.inputs]
        return layout.flatten(tensors, slice(None))

    def run(self, points: Tensor, examples: Tensor) -> Any:
        """The raw output for [points, features], where point i is near ``examples[i]``."""
        lead = (self.layout.n_examples,) if self.splittable else None
        # The containers are new in each call, so that a model cannot keep state in them.
        extra_args = self.extra_args and map_tensors(
            lambda t: t[examples] if t.layout == torch.strided and t.shape[:1] == lead else t,
            self.extra_args,
        )
        with self.users_defaults:
            output = self.forward_func(*self.layout.unflatten(points), *extra_args)
        return output if self.gradients else from_array(output)

    def map(self, function: OnPoints, points: Tensor, examples: Tensor) -> Tensor:
        """[copies, examples, features] to [copies, examples, ...], in a call that is safe.

        ``function`` takes what :meth:`run` takes, and returns [points, ...].
        """
        # Examples keep their order, which a model that packs sorted sequences relies on.
        flat, near = points.transpose(0, 1).flatten(0, 1), examples.repeat_interleave(len(points))
        is_new = not self._checked and len(flat) > 1 and not torch.equal(flat, self.inputs(near))
        call = self._checked_call if is_new else self._call
        return call(function, flat, near).unflatten(0, (len(examples), len(points))).transpose(0, 1)

    def _call(self, function: OnPoints, points: Tensor, examples: Tensor) -> Tensor:
        if self.splittable or len(examples) == self.layout.n_examples:
            return function(points, examples)
        batch = torch.arange(self.layout.n_examples)
        return function(self.inputs(batch).index_put((examples,), points), batch)[examples]

    def _checked_call(self, function: OnPoints, points: Tensor, examples: Tensor) -> Tensor:
        """The first pass away from the input, where points that act on each other show it."""
        self._checked.append(True)
        # The largest point would not notice a model that divides by the batch's maximum.
        smallest = int(points.detach().abs().amax(dim=1).argmin())
        one = slice(smallest, smallest + 1)
        with torch.no_grad():
            alone = self._call(function, points[one].detach(), examples[one]).clone()
        try:
            found = self._call(function, points, examples)
        except Exception as error:
            if not self.splittable:
                raise
            raise NotSplittableError from error  # A real fault is raised again by the full batch.
        if not agree(alone, found[one].detach(), found.detach(), self.sample):
            raise NotSplittableError(
                "The rows of inputs are not independent examples: moving one changes the output "
                "of another. Explain one at a time, or let the model treat each on its own."
            )
        return found

    def copies_per_pass(self, n_examples: int) -> int:
        """How many points per example fit into one call."""
        return max(1, self.points_per_pass // n_examples) if self.splittable else 1


def agree(one: Tensor, other: Tensor, peers: Tensor, output: Tensor, share: float = 2e-3) -> bool:
    """Whether two results differ by no more than kernels do that round differently.

    That is ``share`` of the spread of their ``peers``, which an offset does not change, and
    a few roundings of the model's ``output``.
    """
    if one.numel() != other.numel():
        return False
    one = one.reshape(other.shape)
    if not other.is_floating_point() or not other.numel():
        return torch.equal(one, other)
    # All on the device, which is then waited for once.
    high, low = (each.nan_to_num(*[-torch.inf] * 3).amax() for each in (peers, -peers))
    size = output.nan_to_num(0, 0, 0).abs().amax().to(high).maximum(high).maximum(low)
    eps = torch.finfo(output.dtype if output.is_floating_point() else other.dtype).eps
    allowed = share * (high + low).clamp_min(0) + max(4 * eps, 2e-6) * size
    return not ((one - other).abs() > allowed).any()


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Apply ``function`` to the tensors in nested containers, also in a tokenizer's batch."""

    def leaf(value: Any) -> Any:
        if isinstance(value, Mapping) and any(map(torch.is_tensor, value.values())):
            return type(value)(tree_map(leaf, dict(value)))  # type: ignore[call-arg]
        return function(value) if isinstance(value, Tensor) else value

    return tree_map(leaf, tree)
