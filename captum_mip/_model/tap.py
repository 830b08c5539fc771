"""A layer's activations as the inputs of the rest of the model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import BaseTorchFunctionMode

from captum_mip._checks import describe
from captum_mip._model.outputs import tensors_in
from captum_mip._region import Tensors


class _Reached(Exception):
    """Ends a forward pass once the layer's activations are known."""


class LayerTap:
    """Reads and replaces the floating-point tensors that leave or enter a layer.

    It acts in the thread that made it, and leaves other users of the model alone.
    """

    def __init__(self, forward_func: Callable[..., Any], layer: nn.Module, at_input: bool) -> None:
        self._forward_func, self._layer, self._at_input = forward_func, layer, at_input
        self._thread = threading.get_ident()
        self._read: Tensors | None = None
        self._replacement: Tensors | None = None
        self._calls = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        """The hook outlasts each forward pass, as checkpointing repeats one in the backward."""
        if self._at_input:
            handle = self._layer.register_forward_pre_hook(lambda _, args: self._swap(args))
        else:
            handle = self._layer.register_forward_hook(lambda _, args, output: self._swap(output))
        with handle:
            yield

    @torch.no_grad()
    def read(self, *args: Any) -> Tensors:
        """The activations for the model's own arguments."""
        with suppress(_Reached):
            self._run(args)
        if self._read is None:
            raise ValueError(
                f"layer must be called by forward_func; this {type(self._layer).__name__} was not."
            )
        return self._read

    def forward(self, *args: Any) -> Any:
        """The model's output, from activations followed by the model's own arguments."""
        assert self._read is not None
        replacement, own = args[: len(self._read)], args[len(self._read) :]
        self._replacement, self._calls = replacement, 0
        output = self._run(own)
        if self._calls != 1:
            raise ValueError(
                f"layer must be called once per forward pass; found {self._calls} calls. Choose a "
                "layer that the model does not share, in a model that is not compiled."
            )
        # Without their graph, which would keep itself alive through the hook.
        values = tuple(part.detach().requires_grad_() for part in replacement)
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

    def _resume(self, replacement: Tensors) -> None:
        """Make a pass that is repeated in the backward see its own activations."""
        self._replacement, self._calls = replacement, 0

    def _swap(self, value: Any) -> Any:
        if threading.get_ident() != self._thread:
            return None
        parts = value if isinstance(value, tuple) else (value,)
        if any(isinstance(part, PackedSequence) for part in (value, *parts)):
            raise TypeError(
                "layer must not take or return a PackedSequence, which mixes the examples. Choose "
                "the layer before the packing, such as the embedding."
            )
        moves = [isinstance(part, Tensor) and part.is_floating_point() for part in parts]
        if self._replacement is None:
            if not any(moves):
                side = "take" if self._at_input else "return"
                found = ", ".join(map(describe, parts)) or "no positional argument"
                raise TypeError(f"layer must {side} a floating-point tensor; found {found}.")
            self._read = tuple(
                part.clone() for part, move in zip(parts, moves, strict=True) if move
            )
            raise _Reached
        self._calls += 1
        if self._calls > 1:
            return None
        new = iter(self._replacement)
        swapped = tuple(
            next(new).clone() if move else part for part, move in zip(parts, moves, strict=True)
        )
        return swapped if isinstance(value, tuple) else swapped[0]
