"""Tuples of inputs as flat points, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


def has_integers(tensors: Tensors) -> bool:
    """Whether any of the inputs holds whole numbers, such as token ids."""
    return not all(tensor.is_floating_point() for tensor in tensors)


@dataclass(frozen=True)
class Layout:
    """How a tuple of inputs maps to flat points of shape [examples, features].

    With ``whole``, all of the inputs make one example.
    """

    inputs: Tensors
    whole: bool

    @cached_property
    def n_examples(self) -> int:
        return 1 if self.whole else len(self.inputs[0])

    @cached_property
    def sizes(self) -> list[int]:
        """The features that each input gives an example."""
        return [tensor.numel() // self.n_examples for tensor in self.inputs]

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        """Of one example in each input. The nodes of a graph are a table, and no signal."""
        return tuple(
            torch.Size([part.numel()])
            if self.whole and part.dim() < 3
            else part.shape[not self.whole or len(part) == 1 :]
            for part in self.inputs
        )

    @cached_property
    def dtype(self) -> torch.dtype:
        """Of flat points. Half precision is too coarse to sum gradients in."""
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
        """[examples, features], or [1, features] where the batch shares the tensors."""
        parts = []
        for tensor, like in zip(tensors, self.inputs, strict=True):
            if self.whole:
                part = tensor.expand(like.shape)[None]
            else:
                part = tensor if len(tensor) == 1 else tensor[examples]
            parts.append(part.to(dtype or self.dtype).to(self.device).reshape(len(part), -1))
        if len(parts) == 1:
            return parts[0].clone(memory_format=torch.contiguous_format)
        count = max(len(part) for part in parts)
        return torch.cat([part.expand(count, -1) for part in parts], dim=1)

    @cached_property
    def largest(self) -> float:
        """The largest number that every input can hold."""
        types = [tensor.dtype for tensor in self.inputs if tensor.is_floating_point()]
        return min(torch.finfo(dtype).max for dtype in (self.dtype, *types))

    def inwards(self, corner: Tensor, x: Tensor) -> Tensor:
        """``corner`` rounded towards ``x`` to the inputs' types. Both are float64 on the CPU."""
        parts = []
        pieces = zip(corner.split(self.sizes, 1), x.split(self.sizes, 1), self.inputs, strict=True)
        for end, start, like in pieces:
            near, own = end.clamp(-self.largest, self.largest).to(like.dtype), start.to(like.dtype)
            is_outside = (near - start).abs() > (end - start).abs()
            parts.append(near.nextafter(own).where(is_outside, near).double())
        return torch.cat(parts, dim=1)

    def unflatten(self, points: Tensor) -> Tensors:
        """From [points, features], fresh tensors like the inputs, which a model may change."""
        parts = points.split(self.sizes, dim=1) if len(self.sizes) > 1 else (points,)
        return tuple(
            part.reshape(like.shape if self.whole else (len(points), *like.shape[1:])).to(
                like, copy=True, memory_format=torch.contiguous_format
            )
            for part, like in zip(parts, self.inputs, strict=True)
        )
