"""A function as layers of activations with matrices between them, read off a tape."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from captum_mip._model.tape import Step, Tape, View
from captum_mip._rows.bounds import operations
from captum_mip._rows.bounds.activations import Activation
from captum_mip._rows.bounds.affine import Affine
from captum_mip._rows.bounds.operations import Operation, UnprovableError

# The most results of activations and of max pooling. A proof's time grows as their square.
MAX_UNITS = 16_384
# Lowered steps that are remembered, so that memory does not grow with the batch.
_MOST_KNOWN = 2048
_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr"}


@dataclass(frozen=True, eq=False)
class Layer:
    """Units whose arguments are ``value``. They are the sources from ``first`` on."""

    value: Affine
    activation: Activation
    first: int


@dataclass(frozen=True)
class Network:
    """The margins of one example, as an affine function of its input and of ``layers``."""

    layers: tuple[Layer, ...]
    margins: Affine

    def size(self, n_features: int) -> int:
        """The values in the widest substitution."""
        units = [len(layer.value) for layer in self.layers]
        return (2 * max(units, default=0) + len(self.margins)) * (sum(units) + n_features)


class _Readers(TorchFunctionMode):
    """Notes the ways out of torch that pass no operation on the tape."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READERS and self._tape.view(args[0]) is not None:
            self._tape.decisions.append(name)
        return func(*args, **(kwargs or {}))


class Capturer:
    """Captures functions. Equal steps are lowered once, so that examples share their layers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Affine, list[Layer]]] = {}

    @torch.no_grad()
    def __call__(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Network:
        """The network of ``function`` around the single point ``x``, or ``UnprovableError``."""
        x = x.clone(memory_format=torch.contiguous_format)
        with Tape(x).recording() as tape, _Readers(tape):
            margins = function(x)
        if tape.decisions:
            raise UnprovableError(
                f"The model branches on a value, or reads one, in {tape.decisions[0]}."
            )
        output = tape.view(margins)
        if output is None:
            raise UnprovableError("The model's output is not computed from its input by torch.")
        needed = _ancestors(output.source, lambda step: True)
        steps = [step for step in tape.steps[1:] if step in needed]
        for step in steps:
            operations.check(step)
        units = sum(step.tensor.numel() for step in steps if step.name in operations.NONLINEAR)
        if units > MAX_UNITS:
            raise UnprovableError(
                f"The model has {units:,} nonlinear units; the limit is {MAX_UNITS:,}."
            )
        if tape.changed_a_constant:
            raise UnprovableError("The model changes a tensor in place after using it.")
        return self._lowered(tape.steps[0], steps, output)

    def _lowered(self, start: Step, steps: list[Step], output: View) -> Network:
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        count = start.tensor.numel()
        width = 1 + count + sum(map(operations.n_activations, steps))
        source = self._known.setdefault((count, width), (Affine.of_sources(1, count, width), []))
        storages = {start: source[0]}
        layers: list[Layer] = []
        # What only moves on to the margins matters by its sign alone.
        moved = _ancestors(output.source, lambda step: step.name in operations.SELECTIONS)
        moved -= {
            view.source
            for s in steps
            if s.name not in operations.SELECTIONS or s not in moved
            for view in s.views
        }

        def value(view: View) -> Affine:
            return storages[view.source][view.of(torch.arange(view.source.size))]

        def activate(argument: Affine, activation: Activation) -> Affine:
            first = 1 + count + sum([len(layer.value) for layer in layers])
            layers.append(Layer(argument, activation, first))
            return Affine.of_sources(first, len(argument), width)

        for step in steps:
            facts = (step.args, tuple(step.kwargs.items()), step.before, step.geometry, step.size)
            key = (step.function, step in moved, tuple(layers), self._key(facts, storages))
            if key in self._known:
                storages[step], added = self._known[key]
                layers += added
                continue
            n_layers = len(layers)
            result = Operation(step, value, activate).result(only_sign_matters=step in moved)
            storages[step] = _stored(step, result, storages)
            self._known[key] = storages[step], layers[n_layers:]
        return Network(tuple(layers), value(output))

    def _key(self, value: Any, storages: dict[Step, Affine]) -> Hashable:
        if isinstance(value, list | tuple):
            return tuple(self._key(each, storages) for each in value)
        if isinstance(value, View):
            return storages[value.source], value.geometry, value.tensor.dtype
        if isinstance(value, Step):
            return storages.get(value)
        if not isinstance(value, Tensor):
            return value
        if value.layout != torch.strided:
            raise UnprovableError("The model uses a sparse tensor, which bounds do not cover.")
        data = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        return value.dtype, value.shape, hashlib.sha1(data.view(torch.uint8).numpy().data).digest()


def _ancestors(last: Step, is_passed: Callable[[Step], bool]) -> set[Step]:
    """``last`` and the steps that it depends on, through those that are passed."""
    found, pending = {last}, [last]
    while pending:
        step = pending.pop()
        sources = [view.source for view in step.views] if is_passed(step) else []
        for source in (*sources, step.before if not step.fills_storage else None):
            if isinstance(source, Step) and source not in found:
                found.add(source)
                pending.append(source)
    return found


def _stored(step: Step, result: Affine, storages: dict[Step, Affine]) -> Affine:
    """The whole storage that ``result`` was written into."""
    places = torch.arange(len(result)).view(step.geometry[0])
    if step.fills_storage:
        return result[step.stored(places)]
    before = step.before
    if isinstance(before, Step):
        rest = storages[before]
    else:
        assert before is not None
        rest = Affine.constant(before.cpu().double(), result.width)
    return Affine.joined([result, rest])[step.stored(places, len(result) + torch.arange(step.size))]
