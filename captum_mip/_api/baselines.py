"""Captum's forms of ``baselines``, brought to one."""

import inspect
from typing import Any

import torch
from torch import Tensor

from captum_mip._api import options
from captum_mip._api.features import broadcast_option, check_replacement
from captum_mip._checks import as_tensor
from captum_mip._region import Tensors, has_integers

# Values of a set of references that are kept. The path visits few, and needs the mean of the rest.
_MOST_VALUES = 2**22
_FEWEST_REFERENCES = 16


def check_baselines(inputs: Tensors, is_tuple: bool, passed: options.Options) -> Tensors | None:
    """One tensor per input, of shape [references, 1 or examples, ...], in a seeded order.

    A first dimension that is neither 1 nor that of the input makes a set of references.
    """
    value: Any = passed.get("baselines")
    if value is None:
        # Token ids head for id 0, unless the region around them is asked for.
        is_around = any(passed.get(name) is not None for name in ("scale", "delta", "penalty"))
        if is_around or not has_integers(inputs):
            return None
        value = 0
    if passed.get("penalty") is not None:
        raise ValueError(
            "baselines and penalty exclude each other: the paper's LP has no baseline."
        )
    if callable(value):  # As GradientShap takes it.
        takes_inputs = inspect.signature(value).parameters
        value = value(inputs if is_tuple else inputs[0]) if takes_inputs else value()
    if isinstance(value, tuple) and len(value) == len(inputs):
        entries = value
    else:
        # This names a wrong number of entries.
        is_single = len(inputs) == 1 and not isinstance(value, tuple)
        entries = (value,) if is_single else broadcast_option("baselines", value, inputs, 0)
    parts = [_one(entry, like) for entry, like in zip(entries, inputs, strict=True)]
    count = max(map(len, parts))
    if count == 1:
        return tuple(parts)
    if any(len(part) not in (1, count) for part in parts):
        raise ValueError(
            f"baselines must hold as many references for each input; found {[*map(len, parts)]}."
        )
    most = max(_FEWEST_REFERENCES, _MOST_VALUES // sum(part[0].numel() for part in parts))
    generator = torch.Generator().manual_seed(options.seed(passed.get("seed", 0)))
    order = torch.randperm(count, generator=generator, device="cpu")[:most]
    return tuple(part[order % len(part)] for part in parts)


def _one(entry: object, like: Tensor) -> Tensor:
    tensor = as_tensor("baselines", 0 if entry is None else entry)
    is_set = tensor.dim() == like.dim() and len(tensor) not in (0, 1, len(like))
    shaped = like[:1].expand(len(tensor), *like.shape[1:]) if is_set else like
    (part,) = broadcast_option("baselines", tensor, (shaped,), None)
    check_replacement("baselines", part, like)
    return part[:, None] if is_set else part[None]
