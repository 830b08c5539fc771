"""Layers' activations as the inputs of the rest of the model."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import BaseTorchFunctionMode

from captum_mip._checks import describe
from captum_mip._model.outputs import tensors_in
from captum_mip._region import Tensors

# A layer's place in the list, and the number of its call.
Slot = tuple[int, int]


class _Reached(Exception):
    """Ends a forward pass once the activations are known."""


class MoreCallsError(ValueError):
    """A layer was called more often than was read. :meth:`LayerTap.survey` counts the calls."""


class LayerTap:
    """Reads and replaces the floating-point tensors that leave or enter some layers.

    It acts in the thread that made it, and leaves other users of the model alone.

    Attributes:
        owners: The layer of each tensor that is read.
    """

    def __init__(
        self, forward_func: Callable[..., Any], layers: Sequence[nn.Module], at_input: bool
    ) -> None:
        self._forward_func, self._layers, self._at_input = forward_func, layers, at_input
        self._thread = threading.get_ident()
        # Most layers are called once, and reading then ends at the layer.
        self._n_calls: float = len(layers)
        self._is_surveying = False
        self._read: dict[Slot, Tensors] = {}
        self._replacement: dict[Slot, Tensors] | None = None
        self._calls: Counter[int] = Counter()

    @property
    def owners(self) -> list[nn.Module]:
        return [self._layers[slot[0]] for slot in sorted(self._read) for _ in self._read[slot]]

    @contextmanager
    def attached(self) -> Iterator[None]:
        """The hooks outlast each forward pass, as checkpointing repeats one in the backward."""
        with ExitStack() as stack:
            for place, layer in enumerate(self._layers):
                register = (
                    layer.register_forward_pre_hook
                    if self._at_input
                    else layer.register_forward_hook
                )
                stack.enter_context(register(partial(self._swap, place)))
            yield

    def read(self, *args: Any) -> Tensors:
        """The activations for the model's own arguments, by layer and then by call."""
        with torch.no_grad():
            self._record(args)
        return tuple(part.detach() for slot in sorted(self._read) for part in self._read[slot])

    def survey(self, *args: Any) -> None:
        """Count the calls in a whole pass, and refuse activations that feed each other."""
        self._n_calls, self._is_surveying = torch.inf, True
        try:
            self._record(args)
        finally:
            self._is_surveying = False
        self._n_calls = len(self._read)

    def _record(self, args: tuple[Any, ...]) -> None:
        self._read, self._replacement, self._calls = {}, None, Counter()
        with suppress(_Reached):
            self._run(args)
        for place, layer in enumerate(self._layers):
            if not self._calls[place]:
                raise ValueError(
                    f"layer must be called by forward_func, in its own thread; this "
                    f"{type(layer).__name__} was not. Of a compiled model or a DataParallel, use "
                    "the module within."
                )

    def forward(self, *args: Any) -> Any:
        """The model's output, from activations followed by the model's own arguments."""
        given = iter(args)
        replacement = {s: tuple(next(given) for _ in self._read[s]) for s in sorted(self._read)}
        self._resume(replacement)
        output = self._run(tuple(given))
        if self._calls.total() < len(replacement):
            raise ValueError(
                f"layer must be called as often in every pass; found {self._calls.total()} calls "
                f"after {len(replacement)}. Choose a layer in a model that is not compiled."
            )
        # Without their graph, which would keep itself alive through the hook.
        values = {
            s: tuple(p.detach().requires_grad_() for p in parts) for s, parts in replacement.items()
        }
        for tensor in tensors_in(output):
            if tensor.requires_grad:
                tensor.register_hook(lambda _: self._resume(values))
        return output

    def _run(self, args: tuple[Any, ...]) -> Any:
        """On copies, which the model may change in place.

        Any function mode keeps torch's transformers off their fast path, whose layers pass
        on nested tensors.
        """
        copies = [arg.clone() if isinstance(arg, Tensor) else arg for arg in args]
        with BaseTorchFunctionMode():
            return self._forward_func(*copies)

    def _resume(self, replacement: dict[Slot, Tensors]) -> None:
        """Make a pass, also one that is repeated in the backward, see its own activations."""
        self._replacement, self._calls = replacement, Counter()

    def _swap(self, place: int, _: nn.Module, *seen: Any) -> Any:
        if threading.get_ident() != self._thread:
            return None
        value, slot = seen[-1], (place, self._calls[place])
        self._calls[place] += 1
        parts = value if isinstance(value, tuple | list) else (value,)
        moves = [isinstance(part, Tensor) and part.is_floating_point() for part in parts]
        if self._replacement is None:
            new = iter(self._keep(slot, value, parts, moves))
        elif slot in self._replacement:
            new = iter(self._replacement[slot])
        else:
            raise MoreCallsError("layer must be called as often in every pass; found more calls.")
        swapped = [next(new).clone() if move else p for p, move in zip(parts, moves, strict=True)]
        if not isinstance(value, tuple | list):
            return swapped[0]
        return getattr(value, "_make", type(value))(swapped)

    def _keep(self, slot: Slot, value: Any, parts: Sequence[Any], moves: list[bool]) -> Tensors:
        if any(isinstance(part, PackedSequence) for part in (value, *parts)):
            raise TypeError(
                "layer must not take or return a PackedSequence, which mixes the examples. Choose "
                "the layer before the packing, such as the embedding."
            )
        own = [part for part, move in zip(parts, moves, strict=True) if move]
        if not own:
            side = "take" if self._at_input else "return"
            found = ", ".join(map(describe, parts)) or "no positional argument"
            raise TypeError(f"layer must {side} a floating-point tensor; found {found}.")
        earlier = [part for kept in self._read.values() for part in kept]
        if self._is_surveying and _depends(own, earlier):
            raise ValueError(
                "The layers' activations must not be computed from each other, as replacing the "
                "later would hide the earlier. Explain one layer at a time, and for a module that "
                "is called again on its own result, the one before it."
            )
        self._read[slot] = tuple(p.detach().clone().requires_grad_(self._is_surveying) for p in own)
        if len(self._read) >= self._n_calls and len(self._calls) == len(self._layers):
            raise _Reached
        return self._read[slot]


def _depends(later: Sequence[Tensor], earlier: Sequence[Tensor]) -> bool:
    sums = [part.sum() for part in later if part.requires_grad]
    if not sums or not earlier:
        return False
    found = torch.autograd.grad(sums, earlier, retain_graph=True, allow_unused=True)
    return any(gradient is not None for gradient in found)
