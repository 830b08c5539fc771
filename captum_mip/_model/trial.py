"""Trial calls that show what an example is, and whether a batch may be split."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from captum_mip._model.model import Model
from captum_mip._region import Layout, Tensors

# Input or output values per pass, by default. Activations outgrow images and sequences a
# hundredfold, and a CPU gains little from a second photo in the pass; an accelerator gains
# much, and so does a table. The last limit bounds wide networks on small inputs.
_VALUES_PER_PASS = 2**21
_IMAGE_VALUES_PER_CPU_PASS = 2**18
_POINTS_PER_PASS = 4096


def bind(
    forward_func: Callable[..., Any],
    find: Callable[[Any], Tensor],
    inputs: Tensors,
    extra_args: tuple[Any, ...],
    internal_batch_size: int | None,
    target: Tensor | None,
) -> tuple[Model, Tensor | None]:
    """Find out by trial what an example is, and whether the batch may be split.

    ``find`` takes the tensor to compare from an output. Returns the model, and ``target`` as
    indices into one example's output.
    """
    # Tensors made under inference_mode cannot be saved for a backward pass.
    extra_args = tree_map_only(Tensor, lambda t: t.clone() if t.is_inference() else t, extra_args)
    whole = Model(forward_func, find, Layout(inputs, whole=True), extra_args)
    n_examples = len(inputs[0])
    if any(len(tensor) != n_examples for tensor in inputs):
        return _as_one_example(whole, _full_output(whole), target)
    model = Model(forward_func, find, Layout(inputs, whole=False), extra_args, splittable=True)
    limit = internal_batch_size or _default_points(inputs)
    may_split = _may_split(extra_args, n_examples)
    n_indices = 1 if target is None or len(target) > 1 else target.shape[1]
    output = None
    # Rows are left out of a first call only when nothing suggests a graph.
    if may_split and n_indices == 1 and n_examples > max(2, limit):
        output = _attempt(model, torch.arange(max(2, min(limit, 8))))
    if output is None or not _splits(model, output, limit):
        output = _full_output(whole)
        if output.shape[:1] != (n_examples,):
            return _as_one_example(whole, output, target)
        names_a_node = n_indices > 1 and n_indices == output.dim()
        if not may_split or names_a_node or not _splits(model, output, limit):
            model = replace(model, splittable=False, sample=output)
            if _rows_interact(model):
                return _as_one_example(whole, output, target)
            return replace(model, points_per_pass=n_examples), target
    if internal_batch_size is None:
        limit = min(limit, _default_points((output,)))
    return replace(model, points_per_pass=limit, sample=output[:8].clone()), target


def _default_points(batches: Tensors) -> int:
    is_large = any(batch.dim() > 2 and batch.device.type == "cpu" for batch in batches)
    budget = _IMAGE_VALUES_PER_CPU_PASS if is_large else _VALUES_PER_PASS
    per_point = sum(batch[0].numel() for batch in batches)
    return max(1, min(_POINTS_PER_PASS, budget // max(1, per_point)))


@torch.no_grad()
def _full_output(whole: Model) -> Tensor:
    copies = (tensor.clone() for tensor in whole.layout.inputs)
    return whole.find(whole.forward_func(*copies, *whole.extra_args))


@torch.no_grad()
def _attempt(model: Model, examples: Tensor) -> Tensor | None:
    """The output for a selection of the examples, or None if the model cannot take one."""
    try:
        output = model.find(model.run(model.inputs(examples), examples))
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


def _may_split(extra_args: tuple[Any, ...], n_examples: int) -> bool:
    """False for per-example lists, and for what may be row indices, such as a graph's edges.

    Trying those on fewer rows could pass by chance, or abort a CUDA context.
    """

    def is_per_example(arg: Any) -> bool:
        is_array = isinstance(arg, np.ndarray) and arg.ndim > 0
        return (is_array or isinstance(arg, list | tuple)) and len(arg) == n_examples

    for arg in tree_leaves(dict(enumerate(extra_args)), is_per_example):
        if is_per_example(arg):
            return False
        is_index = isinstance(arg, Tensor) and arg.dtype in (torch.int32, torch.int64)
        if is_index and arg.dim() and len(arg) not in (1, n_examples):
            return False
    return True


def _rows_interact(model: Model) -> bool:
    """Whether an output row depends on another input row. Each pair differs in some bit."""
    examples = torch.arange(model.layout.n_examples)
    generator = torch.Generator().manual_seed(0)
    for bit in range(math.ceil(math.log2(len(examples)))):
        for side in (0, 1):
            chosen = (examples >> bit) % 2 == side
            x = model.inputs(examples).requires_grad_()
            output = model.find(model.run(x, examples))[chosen]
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
        return replace(whole, sample=output, node=0), target
    if target is None or not names_entry or not -len(output) <= target[0, 0] < len(output):
        raise ValueError(
            "The rows of inputs are not independent examples with one output row each, so the "
            "whole input is one example, and target must name one entry of the output of shape "
            f"{tuple(output.shape)}, such as (node, class). If they are examples, put the batch "
            "dimension first. Found "
            f"{target if target is None else target.squeeze().tolist()}."
        )
    node = int(target[0, 0])
    rest = target[:, 1:] if output.dim() > 1 else None
    return replace(whole, sample=output[node][None], node=node), rest
