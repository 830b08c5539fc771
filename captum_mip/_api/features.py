"""Inputs and per-feature options, checked and cut into regions."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm.auto import tqdm

from captum_mip._api.options import Options
from captum_mip._api.subject import Subject
from captum_mip._boxes.plan import check_size
from captum_mip._checks import as_tensor, describe, require_finite
from captum_mip._region import Groups, Layout, Region, Tensors


def check_inputs(inputs: object, allow_integers: bool = False) -> Tensors:
    """The inputs as a tuple of detached tensors."""
    tensors = inputs if isinstance(inputs, tuple) else (inputs,)
    if not tensors:
        raise ValueError("inputs must hold at least one tensor; found an empty tuple.")
    for tensor in tensors:
        if isinstance(tensor, Mapping):
            raise TypeError(
                "inputs must be a tensor or a tuple of them; found a dict. Pass "
                "tuple(batch.values()), and wrap the model: lambda *parts: model(dict(zip(batch, "
                "parts))), or model(**dict(...)) for keywords."
            )
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            raise TypeError(
                f"inputs must be a dense tensor or a tuple of them; found {describe(tensor)}."
            )
        if tensor.is_complex():
            raise TypeError(
                f"inputs must be real; found {describe(tensor)}. Pass torch.view_as_real(x), and "
                "wrap the model: lambda z: model(torch.view_as_complex(z))."
            )
        if not (allow_integers or tensor.is_floating_point()):
            raise TypeError(
                f"inputs must be floating-point; found {describe(tensor)}. For token ids, use "
                "LayerMaximalInvariantPerturbation on the embedding layer, or gradients=False; "
                "pass other integer tensors in additional_forward_args."
            )
        if not tensor.dim() or not tensor.numel():
            raise ValueError(f"inputs must have rows and features; found {describe(tensor)}.")
    return tuple(tensor.detach() for tensor in tensors)


def broadcast_option(name: str, value: object, inputs: Tensors, missing: float | None) -> Tensors:
    """One tensor per input, of that input's shape but with a first dimension of 1 or N.

    ``missing`` stands in for a ``None`` entry, where one is allowed.
    """
    entries = value if isinstance(value, tuple) else (value,)
    parts = [as_tensor(name, missing if entry is None else entry) for entry in entries]
    if not isinstance(value, tuple) and not parts[0].dim():
        parts *= len(inputs)
    if len(parts) != len(inputs):
        raise ValueError(
            f"{name} must have one entry per input ({len(inputs)}); found {len(parts)}."
        )
    return tuple(_broadcast(name, part, like) for part, like in zip(parts, inputs, strict=True))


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
    return repeated(padded, len(like)).expand(-1, *like.shape[1:])


def repeated(values: Tensor, n_examples: int) -> Tensor:
    """A per-example option for a batch whose examples Captum's tools repeated, but not it."""
    times, rest = divmod(n_examples, len(values))
    return (
        values if len(values) == 1 or times < 2 or rest else values.repeat_interleave(times, dim=0)
    )


def check_replacement(name: str, values: Tensor, like: Tensor) -> None:
    """Raise unless ``values`` can take the place of features of the input ``like``."""
    require_finite(name, values)
    if not like.is_floating_point() and (values != values.to(like.dtype)).any():
        raise ValueError(f"{name} must be whole, such as a token id, for inputs of {like.dtype}.")


def check_scale(scale: object, inputs: Tensors) -> Tensors | None:
    """The checked ``scale``."""
    if scale is None:
        return None
    scales = broadcast_option("scale", scale, inputs, missing=1.0)
    for part in scales:
        require_finite("scale", part)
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
        tuple(map(_rounded, broadcast_option("bounds", side, inputs, end), inputs, strict=True))
        for side, end in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    for low, high in zip(lows, highs, strict=True):
        if not (low <= high).all():
            raise ValueError("bounds must be a pair (low, high) of numbers with low <= high.")
    return lows, highs


def _rounded(bound: Tensor, like: Tensor) -> Tensor:
    return bound.to(like) if like.is_floating_point() else bound.cpu()


def check_codes(region: Region, codes: Tensor | None) -> None:
    """Refuse to move whole numbers that the model casts to integers, at the places ``codes``."""
    if codes is None:
        return
    values = region.x[:, codes]
    moves = (values == values.round()).all(dim=0) & region.unit[:, codes].any(dim=0)
    moves = moves if region.whole is None else moves & ~region.whole[0, codes]
    if moves.any():
        raise ValueError(
            f"The model casts features {codes[moves].tolist()[:10]} to integers, so they are "
            "category codes, which cannot move by a little. Freeze them with a scale of zero, "
            "explain their embeddings with LayerMaximalInvariantPerturbation, or use "
            "TableExplainer."
        )


def check_mask(feature_mask: object, inputs: Tensors) -> Tensors | None:
    """The checked ``feature_mask``."""
    if feature_mask is None:
        return None
    masks = broadcast_option("feature_mask", feature_mask, inputs, missing=None)
    for mask in masks:
        if mask.is_floating_point() and not (mask.frac() == 0).all():
            raise ValueError(
                f"feature_mask must hold whole numbers; found fractions in a {describe(mask)}."
            )
    return masks


@dataclass(frozen=True)
class Features:
    """The checked per-feature options, one tensor per input.

    ``baselines`` have a further dimension in front, of references.
    """

    masks: Tensors | None = None
    scales: Tensors | None = None
    bounds: tuple[Tensors, Tensors] | None = None
    baselines: Tensors | None = None
    whole: Tensor | None = None
    choices: Tensor | None = None

    @classmethod
    def checked(cls, subject: Subject, feature_mask: object, options: Options) -> Features:
        inputs = subject.inputs
        masks = check_mask(feature_mask, inputs)
        if masks is None:
            check_size(sum(tensor[0].numel() for tensor in inputs))
        for tensor in inputs:
            require_finite("The input", tensor)
        scales = check_scale(options.get("scale"), inputs)
        bounds = check_bounds(options.get("bounds"), inputs)
        return cls(masks, scales, bounds, subject.baselines, subject.whole, subject.choices)

    def regions(self, layout: Layout, size: int) -> Iterator[Region]:
        """The batch in blocks of at most ``size`` examples."""
        groups = Groups(None, sum(layout.sizes))
        whole, choices = (None if t is None else t[None] for t in (self.whole, self.choices))
        if any(integers := [not tensor.is_floating_point() for tensor in layout.inputs]):
            marks = torch.tensor(integers).repeat_interleave(torch.tensor(layout.sizes))
            whole = marks[None].to(layout.device)
        for start in range(0, layout.n_examples, size):
            some = slice(start, min(start + size, layout.n_examples))
            if self.masks is not None and (not start or max(map(len, self.masks)) > 1):
                groups = Groups.from_mask(layout.flatten(self.masks, some, torch.int64))
            x, scale, low, high = (
                None if tensors is None else layout.flatten(tensors, some)
                for tensors in (layout.inputs, self.scales, *(self.bounds or (None, None)))
            )
            assert x is not None
            if low is not None and high is not None:
                low, high = low.minimum(x), high.maximum(x)
            baselines = None if self.baselines is None else _flat(self.baselines, layout, some)
            examples = torch.arange(some.start, some.stop)
            yield Region(
                examples, x, groups, layout.shapes, scale, low, high, baselines, whole, choices
            )


def in_blocks(
    features: Features, layout: Layout, size: int, show_progress: bool
) -> Iterator[Region]:
    """The regions of ``features``, with a bar over their examples if asked."""
    with tqdm(total=layout.n_examples, unit="example") if show_progress else nullcontext() as bar:
        for region in features.regions(layout, size):
            yield region
            if bar is not None:
                bar.update(len(region.x))


def _flat(baselines: Tensors, layout: Layout, examples: slice) -> Tensor:
    """[examples, references, features], with one example where the batch shares them."""
    parts = []
    for part, like in zip(baselines, layout.inputs, strict=True):
        part = part.expand(-1, *like.shape)[:, None] if layout.whole else part
        part = part if part.shape[1] == 1 else part[:, examples]
        parts.append(part.reshape(*part.shape[:2], -1).to(layout.dtype).to(layout.device))
    lead = [max(part.shape[dim] for part in parts) for dim in (0, 1)]
    return torch.cat([part.expand(*lead, -1) for part in parts], dim=2).transpose(0, 1)
