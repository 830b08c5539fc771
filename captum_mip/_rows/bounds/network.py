"""A function as layers of activations with matrices between them, read off a tape."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_mip._model.tape import Step, View
from captum_mip._rows.bounds import operations
from captum_mip._rows.bounds.activations import Activation
from captum_mip._rows.bounds.affine import Affine
from captum_mip._rows.bounds.operations import Operation, UnprovableError
from captum_mip._rows.bounds.recording import Recording, ancestors, bring_to_cpu

# Values of constants that are held until they are copied together.
_MOST_HELD = 2**26
# Lowered steps that are remembered, so that memory does not grow with the batch.
_MOST_KNOWN = 2048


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


class Capturer:
    """Captures functions. Equal steps are lowered once, so that examples share their layers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Affine, list[Layer]]] = {}
        self._keys: dict[Tensor, Hashable] = {}

    def __call__(
        self, functions: Iterable[tuple[Callable[[Tensor], Tensor], Tensor]]
    ) -> Iterator[Network]:
        """Each function's network around its single point, until an ``UnprovableError``."""
        pending: list[Recording] = []
        sizes: dict[Hashable, int] = {}
        for function, x in functions:
            try:
                pending.append(Recording.of(function, x))
            except UnprovableError:
                yield from self._networks(pending)
                raise
            sizes |= {key: own.numel() for key, own in pending[-1].constants.items()}
            if sum(sizes.values()) > _MOST_HELD:
                yield from self._networks(pending)
                pending, sizes = [], {}
        yield from self._networks(pending)

    @torch.no_grad()
    def _networks(self, recordings: list[Recording]) -> Iterator[Network]:
        self._keys = bring_to_cpu(recordings)
        for each in recordings:
            yield self._lowered(each.tape.steps[0], each.steps, each.output)

    def _lowered(self, start: Step, steps: list[Step], output: View) -> Network:
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        count = start.tensor.numel()
        width = 1 + count + sum(map(operations.n_activations, steps))
        source = self._known.setdefault((count, width), (Affine.of_sources(1, count, width), []))
        storages = {start: source[0]}
        layers: list[Layer] = []
        # What only moves on to the margins matters by its sign alone.
        moved = ancestors(output.source, lambda step: step.name in operations.SELECTIONS)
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
        return self._keys[value] if isinstance(value, Tensor) else value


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
        rest = Affine.constant(before.double(), result.width)
    return Affine.joined([result, rest])[step.stored(places, len(result) + torch.arange(step.size))]
