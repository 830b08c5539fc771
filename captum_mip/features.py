"""Inputs and per-feature options, checked and laid out as flat rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from captum_mip.checks import as_tensor, describe, require_finite

Tensors = tuple[Tensor, ...]


def check_inputs(inputs: object, allow_integers: bool = False) -> Tensors:
    """The inputs as a tuple of detached tensors."""
    tensors = inputs if isinstance(inputs, tuple) else (inputs,)
    if not tensors:
        raise ValueError("inputs must hold at least one tensor; found an empty tuple.")
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            raise TypeError(
                f"inputs must be a dense tensor or a tuple of them; found {describe(tensor)}."
            )
        if not (allow_integers or tensor.is_floating_point()):
            raise TypeError(
                f"inputs must be floating-point; found {describe(tensor)}. For token ids, use "
                "LayerMaximalInvariantPerturbation on the embedding layer; pass other integer "
                "tensors in additional_forward_args."
            )
        if not tensor.dim() or not tensor.numel():
            raise ValueError(f"inputs must have rows and features; found {describe(tensor)}.")
    return tuple(tensor.detach() for tensor in tensors)


def broadcast_option(name: str, value: object, inputs: Tensors, missing: float | None) -> Tensors:
    """One tensor per input, of that input's shape but with a first dimension of 1 or N.

    ``missing`` stands in for a ``None`` entry, where one is allowed.
    """
    entries = value if isinstance(value, tuple) else (value,)
    if not isinstance(value, tuple) and as_tensor(name, _or(value, missing)).dim() == 0:
        entries *= len(inputs)
    if len(entries) != len(inputs):
        raise ValueError(
            f"{name} must have one entry per input ({len(inputs)}); found {len(entries)}."
        )
    return tuple(
        _broadcast(name, as_tensor(name, _or(entry, missing)), like)
        for entry, like in zip(entries, inputs, strict=True)
    )


def _or(value: object, missing: float | None) -> object:
    return missing if value is None else value


def _broadcast(name: str, value: Tensor, like: Tensor) -> Tensor:
    padded = value.reshape((1,) * (like.dim() - value.dim()) + value.shape)
    fits = padded.dim() == like.dim() and padded.numel() and len(like) % len(padded) == 0
    if not fits or any(
        a not in (1, b) for a, b in zip(padded.shape[1:], like.shape[1:], strict=True)
    ):
        raise ValueError(
            f"{name} of shape {tuple(value.shape)} does not broadcast to inputs of shape "
            f"{tuple(like.shape)}."
        )
    if 1 < len(padded) < len(like):
        # Captum's metrics repeat each input but leave such options alone.
        padded = padded.repeat_interleave(len(like) // len(padded), dim=0)
    return padded.expand(-1, *like.shape[1:])


def check_scale(scale: object, inputs: Tensors) -> Tensors | None:
    """The checked ``scale``."""
    if scale is None:
        return None
    scales = broadcast_option("scale", scale, inputs, missing=1.0)
    for part in scales:
        require_finite("scale", part.double() if part.dtype == torch.bool else part)
        if (part < 0).any():
            raise ValueError(f"scale must not be negative; found {float(part.min()):g}.")
    return scales


def check_bounds(bounds: object, inputs: Tensors) -> tuple[Tensors, Tensors] | None:
    """The checked ``bounds``, rounded as the inputs are."""
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError(f"bounds must be a pair (low, high); found {describe(bounds)}.")
    lows, highs = (
        tuple(
            part.to(like)
            for part, like in zip(
                broadcast_option("bounds", side, inputs, open_end), inputs, strict=True
            )
        )
        for side, open_end in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    for low, tensor, high in zip(lows, inputs, highs, strict=True):
        outside = ~((low <= tensor) & (tensor <= high))
        if outside.any():
            at = tuple(outside.nonzero()[0].tolist())
            raise ValueError(
                f"bounds must contain the inputs; found {float(tensor[at]):g} at index {at}, with "
                f"bounds ({float(low.expand_as(tensor)[at]):g}, "
                f"{float(high.expand_as(tensor)[at]):g})."
            )
    return lows, highs


@dataclass(frozen=True)
class Layout:
    """How a tuple of inputs maps to flat rows, one per example.

    With ``whole``, all of the inputs make one example.
    """

    inputs: Tensors
    whole: bool

    @property
    def n_examples(self) -> int:
        return 1 if self.whole else len(self.inputs[0])

    @property
    def sizes(self) -> list[int]:
        """The features that each input gives an example."""
        return [tensor.numel() // self.n_examples for tensor in self.inputs]

    @cached_property
    def dtype(self) -> torch.dtype:
        """Of flat rows. Half precision is too coarse to sum gradients in."""
        is_double = any(
            tensor.dtype == torch.float64
            # Integers that float32 would round.
            or (not tensor.is_floating_point() and tensor.long().abs().max() > 2**24)
            for tensor in self.inputs
        )
        return torch.float64 if is_double else torch.float32

    @property
    def device(self) -> torch.device:
        return self.inputs[0].device

    def flatten(
        self, tensors: Sequence[Tensor], examples: slice, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Rows for ``examples``; one row where the tensors are shared by the batch."""
        parts = []
        for tensor, like in zip(tensors, self.inputs, strict=True):
            if self.whole:
                rows = tensor.expand(like.shape)[None]
            else:
                rows = tensor if len(tensor) == 1 else tensor[examples]
            parts.append(rows.to(dtype or self.dtype).to(self.device).reshape(len(rows), -1))
        n_rows = max(len(part) for part in parts)
        return torch.cat([part.expand(n_rows, -1) for part in parts], dim=1)

    def unflatten(self, rows: Tensor) -> Tensors:
        """Fresh tensors like the inputs, which a model may change in place."""
        return tuple(
            part.reshape(like.shape if self.whole else (len(rows), *like.shape[1:])).to(
                like, copy=True, memory_format=torch.contiguous_format
            )
            for part, like in zip(rows.split(self.sizes, dim=1), self.inputs, strict=True)
        )
