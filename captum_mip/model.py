"""A forward function as a map from flat rows to outputs, batched only where that is safe."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_mip.features import Layout, Tensors
from captum_mip.outputs import output_tensor

# Input or output values per pass, by default. Activations outgrow images and sequences a
# hundredfold, and a CPU gains nothing from a second photo in the pass; an accelerator does,
# and so does a table. The row limit bounds wide networks on small inputs.
_VALUES_PER_PASS = 2**21
_IMAGE_VALUES_PER_CPU_PASS = 2**18
_ROWS_PER_PASS = 4096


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
            extra_args = _map_tensors(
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


def bind(
    forward_func: Callable[..., Any],
    inputs: Tensors,
    extra_args: tuple[Any, ...],
    internal_batch_size: int | None,
    target: Tensor | None,
) -> tuple[Model, Tensor | None]:
    """Find out by trial what an example is, and whether the batch may be split.

    Returns the model, and ``target`` as indices into one example's output.
    """
    # Tensors made under inference_mode cannot be saved for a backward pass.
    extra_args = _map_tensors(lambda arg: arg.clone() if arg.is_inference() else arg, extra_args)
    whole = Model(forward_func, Layout(inputs, whole=True), extra_args)
    n_rows = len(inputs[0])
    if any(len(tensor) != n_rows for tensor in inputs):
        return _as_one_example(whole, _full_output(whole), target)
    model = Model(forward_func, Layout(inputs, whole=False), extra_args, splittable=True)
    limit = internal_batch_size or _default_rows(inputs)
    may_split = _may_split(extra_args, n_rows)
    n_indices = 1 if target is None or len(target) > 1 else target.shape[1]
    output = None
    # Rows are left out of a first call only when nothing suggests a graph.
    if may_split and n_indices == 1 and n_rows > max(2, limit):
        output = _attempt(model, torch.arange(max(2, min(limit, 8))))
    if output is None or not _splits(model, output, limit):
        output = _full_output(whole)
        if output.shape[:1] != (n_rows,):
            return _as_one_example(whole, output, target)
        names_a_row = n_indices > 1 and n_indices == output.dim()
        if not may_split or names_a_row or not _splits(model, output, limit):
            model = replace(model, splittable=False, sample=output)
            if _rows_interact(model):
                return _as_one_example(whole, output, target)
            return replace(model, rows_per_pass=n_rows), target
    if internal_batch_size is None:
        limit = min(limit, _default_rows((output,)))
    return replace(model, rows_per_pass=limit, sample=output[:8].clone()), target


def _default_rows(batches: Tensors) -> int:
    is_large = any(batch.dim() > 2 and batch.device.type == "cpu" for batch in batches)
    budget = _IMAGE_VALUES_PER_CPU_PASS if is_large else _VALUES_PER_PASS
    per_row = sum(batch[0].numel() for batch in batches)
    return max(1, min(_ROWS_PER_PASS, budget // max(1, per_row)))


@torch.no_grad()
def _full_output(whole: Model) -> Tensor:
    copies = (tensor.clone() for tensor in whole.layout.inputs)
    return output_tensor(whole.forward_func(*copies, *whole.extra_args))


@torch.no_grad()
def _attempt(model: Model, examples: Tensor) -> Tensor | None:
    """The output for a selection of the examples, or None if the model cannot take one."""
    inputs = [tensor[examples] for tensor in model.layout.inputs]
    try:
        output = model.run(model.layout.flatten(inputs, slice(None)), examples)
    except Exception:  # A real fault is raised again by the call on the full batch.
        return None
    return output if len(examples) == 1 or output.shape[:1] == examples.shape else None


def _splits(model: Model, output: Tensor, limit: int) -> bool:
    """Whether the first rows give the same ``output`` in another order and number."""
    if len(output) == 1 == limit:
        return True
    examples = torch.arange(len(output) - 1, 0, -1)[: min(limit, 8)]
    examples = examples if len(examples) else torch.tensor([0, 0])
    again, expected = _attempt(model, examples), output[examples].float()
    if again is None or again.numel() != expected.numel():
        return False
    # Kernels round differently for another batch size.
    rounding = max(2e-3, 4 * torch.finfo(output.dtype).eps if output.is_floating_point() else 0)
    error = (again.reshape(expected.shape) - expected).abs()
    return not (error > rounding * expected.abs().max()).any()


def _may_split(extra_args: tuple[Any, ...], n_rows: int) -> bool:
    """False for per-example lists, and for what may be row indices, such as a graph's edges.

    Trying those on fewer rows could pass by chance, or abort a CUDA context.
    """
    for arg in _walk(extra_args):
        if isinstance(arg, list | tuple | np.ndarray) and np.shape(arg[:0]) and len(arg) == n_rows:
            return False
        is_index = isinstance(arg, Tensor) and arg.dtype in (torch.int32, torch.int64)
        if is_index and arg.dim() and len(arg) not in (1, n_rows):
            return False
    return True


def _rows_interact(model: Model) -> bool:
    """Whether an output row depends on another input row. Each pair differs in some bit."""
    examples = torch.arange(model.layout.n_examples)
    generator = torch.Generator().manual_seed(0)
    for bit in range(math.ceil(math.log2(len(examples)))):
        for side in (0, 1):
            chosen = (examples >> bit) % 2 == side
            x = model.layout.flatten(model.layout.inputs, slice(None)).requires_grad_()
            output = model(x, examples)[chosen]
            if not output.requires_grad:
                return False
            weights = torch.randn(output.shape, generator=generator).to(output)
            (gradient,) = torch.autograd.grad(output, x, weights, allow_unused=True)
            if gradient is not None and (gradient[~chosen].abs() > 0).any():
                return True
    return False


def _as_one_example(
    whole: Model, output: Tensor, target: Tensor | None
) -> tuple[Model, Tensor | None]:
    """Where the output has several rows, the first index of ``target`` picks one."""
    first = whole.layout.inputs[0]
    has_rows = output.dim() > 1 or (output.shape == first.shape[:1] and first.dim() > 1)
    if not has_rows:
        return replace(whole, sample=output[None]), target
    names_entry = target is not None and target.shape == (1, output.dim())
    if len(output) == 1 and not names_entry:
        return replace(whole, sample=output, row=0), target
    if target is None or not names_entry or not -len(output) <= target[0, 0] < len(output):
        raise ValueError(
            "The rows of inputs are not independent examples with one output row each, so the "
            "whole input is one example, and target must name one entry of the output of shape "
            f"{tuple(output.shape)}, such as (node, class). If they are examples, put the batch "
            "dimension first. Found "
            f"{target if target is None else target.squeeze().tolist()}."
        )
    row = int(target[0, 0])
    rest = target[:, 1:] if output.dim() > 1 else None
    return replace(whole, sample=output[row][None], row=row), rest


def _is_batched(tensor: Tensor, n_rows: int) -> bool:
    return tensor.layout == torch.strided and tensor.shape[:1] == (n_rows,)


def _map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is dict:
        return {key: _map_tensors(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_map_tensors(function, item) for item in value)
    return value


def _walk(values: Any) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, dict | tuple | list):
            yield from _walk(value.values() if isinstance(value, dict) else value)
