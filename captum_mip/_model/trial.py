"""Trial calls that show what an example is, and whether a batch may be split."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from captum_mip._model.device import Defaults
from captum_mip._model.model import Model, agree, map_tensors
from captum_mip._model.tape import Tape, View
from captum_mip._region import Layout, Tensors

# Input or output values per pass, by default. Activations outgrow images and sequences a
# hundredfold, and a CPU gains little from a fourth photo in the pass; an accelerator gains
# much, and so does a table. The last limit bounds wide networks on small inputs.
_VALUES_PER_PASS = 2**21
_IMAGE_VALUES_PER_CPU_PASS = 2**19
_POINTS_PER_PASS = 4096

_UNSTEADY = (
    "Two equal calls of forward_func disagree, so there is no one function to explain. If it "
    "samples, as a variational layer or functional dropout does, let it use the mean or a fixed "
    "draw. If it keeps state, such as a key-value cache in additional_forward_args, leave that "
    "out or copy it within forward_func."
)


@dataclass(frozen=True)
class Trial:
    """A first call on some ``examples``: the tape of it, and the tensor that it returned."""

    examples: Tensor
    tape: Tape
    view: View | None
    output: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, examples: Tensor) -> Trial:
        points = model.inputs(examples)
        with Tape(points).recording() as tape:
            raw = model.run(points, examples)
        output = model.find(raw)
        # A copy, because CUDA graphs overwrite an output in the next pass.
        return cls(examples, tape, tape.view(output), output.clone())


def bind(
    forward_func: Callable[..., Any],
    find: Callable[[Any], Tensor],
    inputs: Tensors,
    extra_args: tuple[Any, ...],
    batch_size: int | None,
    n_indices: int,
    may_split: bool,
    gradients: bool,
    users_defaults: Defaults,
) -> tuple[Model, Trial]:
    """Find out what an example is. Where the whole input is one, ``sample`` is its raw output.

    ``find`` takes the tensor to compare from an output. ``n_indices`` is the length of a
    target that all examples share.
    """
    # Tensors made under inference_mode cannot be saved for a backward pass.
    extra_args = map_tensors(lambda t: t.clone() if t.is_inference() else t, extra_args)
    n_examples, limit = len(inputs[0]), batch_size or _default_points(inputs)
    whole = Model(
        forward_func, find, Layout(inputs, whole=True), extra_args, gradients, users_defaults
    )
    if any(len(tensor) != n_examples for tensor in inputs):
        first = Trial.of(whole, torch.arange(1))
        return _steady(whole, first), first
    batch = replace(whole, layout=Layout(inputs, whole=False))
    parts = replace(batch, splittable=True)
    may_split = may_split and _may_split(extra_args, n_examples)
    trial: Any = None
    # Examples are left out of a first call only when nothing suggests a graph.
    if may_split and n_indices == 1 and n_examples > max(2, limit):
        trial = _attempt(lambda: Trial.of(parts, torch.arange(2)))
    if trial is None or not _splits(parts, trial):
        trial = Trial.of(batch, torch.arange(n_examples))
        names_a_node = 1 < n_indices == trial.output.dim()
        if not may_split or names_a_node or not _splits(parts, trial):
            batch = _steady(batch, trial)
            if trial.output.shape[:1] != (n_examples,) or _interact(batch):
                return replace(whole, sample=batch.sample, cost=batch.cost), trial
            return replace(batch, points_per_pass=n_examples), trial
    parts = _steady(parts, trial)
    sample = parts.sample if parts.sample.shape[:1] == trial.examples.shape else parts.sample[None]
    limit = batch_size or min(limit, _default_points((sample,)))
    return replace(parts, sample=sample, points_per_pass=limit), trial


def _default_points(batches: Tensors) -> int:
    is_large = any(batch.dim() > 2 and batch.device.type == "cpu" for batch in batches)
    budget = _IMAGE_VALUES_PER_CPU_PASS if is_large else _VALUES_PER_PASS
    per_point = sum(batch[0].numel() for batch in batches)
    return max(1, min(_POINTS_PER_PASS, budget // max(1, per_point)))


def _attempt(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception:  # A real fault is raised again by the call on the full batch.
        return None


@torch.no_grad()
def _output(model: Model, examples: Tensor) -> Tensor:
    return model.find(model.run(model.inputs(examples), examples)).clone()


def _steady(model: Model, trial: Trial) -> Model:
    """Raise unless two equal calls agree. A compiled model may round otherwise on a tape."""
    last = trial.output
    for _ in range(2):
        try:
            again = _output(model, trial.examples)
        except Exception as error:
            raise ValueError(f"{_UNSTEADY} The second call failed: {error}") from error
        if torch.equal(again, last) or agree(again, last, last, last, share=1e-4):
            count = len(trial.examples) if model.splittable else 1
            return replace(model, sample=again, cost=max(1, trial.tape.cost // count))
        last = again
    raise ValueError(_UNSTEADY)


def _splits(model: Model, trial: Trial) -> bool:
    """Whether the last example gives alone what it gave in the trial."""
    output, count = trial.output, len(trial.examples)
    if output.shape[:1] == (count,):
        if count == 1:
            return True
        alone = _attempt(lambda: _output(model, trial.examples[-1:]))
        return alone is not None and agree(alone, output[-1:], output, output)
    # A model may squeeze the batch dimension of a single example away.
    pair = (
        _attempt(lambda: _output(model, torch.zeros(2, dtype=torch.long))) if count == 1 else None
    )
    return pair is not None and pair.shape == (2, *output.shape)


def _may_split(extra_args: tuple[Any, ...], n_examples: int) -> bool:
    """False for per-example lists, and for what may be indices, such as a graph's edges.

    Trying those on fewer examples could pass by chance, or abort a CUDA context.
    """

    def is_per_example(arg: Any) -> bool:
        is_array = isinstance(arg, np.ndarray) and arg.ndim > 0
        return (is_array or isinstance(arg, list | tuple)) and len(arg) == n_examples

    for arg in tree_leaves(dict(enumerate(extra_args)), is_per_example):
        is_index = isinstance(arg, Tensor) and arg.dtype in (torch.int32, torch.int64)
        if is_per_example(arg) or (is_index and arg.dim() and len(arg) not in (1, n_examples)):
            return False
    return True


def _interact(model: Model) -> bool:
    """Whether an example's output depends on another's input. Each pair differs in some bit."""
    examples = torch.arange(model.layout.n_examples)
    bits = range(math.ceil(math.log2(len(examples))))
    halves = ((examples >> bit) % 2 == side for bit in bits for side in (0, 1))
    kinds = (_is_moved, _leaks) if model.gradients else (_is_moved,)
    tests = (partial(test, model, half) for half in halves for test in kinds)
    return any(map(_attempt, tests))


@torch.no_grad()
def _is_moved(model: Model, chosen: Tensor) -> bool:
    """Whether the ``chosen`` examples' outputs move when the others take new inputs."""
    examples, sample = torch.arange(len(chosen)), model.sample
    x = model.inputs(examples)
    output = model.find(model.run(x.where(chosen[:, None].to(x.device), x.roll(1, 0)), examples))
    return not agree(output[chosen], sample[chosen], sample, sample)


def _leaks(model: Model, chosen: Tensor) -> bool:
    """Whether a gradient runs from the ``chosen`` examples' outputs to the others' inputs."""
    x = model.inputs(torch.arange(len(chosen))).requires_grad_()
    output = model.find(model.run(x, torch.arange(len(x))))[chosen]
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return bool(torch.autograd.grad(output, x, weights)[0][~chosen].abs().gt(0).any())
