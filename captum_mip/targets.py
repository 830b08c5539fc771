"""Captum's forms of ``target``, brought to one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from captum_mip.checks import as_tensor, describe

Target = int | np.integer | np.ndarray | Tensor | Sequence[int] | list[tuple[int, ...]] | None


def parse_target(target: Target) -> Tensor | None:
    """Indices of shape [one or one per example, output dimensions], on the CPU."""
    if target is None:
        return None
    entries = _unwrap(target)
    try:
        indices = as_tensor("target", entries).cpu()
    except TypeError as error:
        raise _wrong_type(target) from error
    is_tuples = isinstance(target, list | tuple) and indices.dim() == 2
    if isinstance(target, tuple):
        indices = indices[None]
    if not indices.numel():
        raise ValueError(f"target must not be empty; found {describe(target)}.")
    if indices.is_floating_point() or indices.dtype == torch.bool or indices.dim() > 2:
        raise _wrong_type(target)
    if indices.dim() == 2 and indices.shape[1] > 1 and not (is_tuples or isinstance(target, tuple)):
        raise _wrong_type(target)
    return indices.long().reshape(len(indices) if indices.dim() else 1, -1)


def _unwrap(target: object) -> object:
    """Plain numbers for the one-element tensors in a list or tuple."""
    if isinstance(target, list | tuple):
        return [
            entry.item() if isinstance(entry, Tensor) and entry.numel() == 1 else _unwrap(entry)
            for entry in target
        ]
    return target


def _wrong_type(target: object) -> TypeError:
    return TypeError(
        "target must be None, an integer, a tuple of integers, or one of either per example; "
        f"found {describe(target)}. If this is baselines, which IntegratedGradients takes in "
        "second position: the box is grown around the input itself, so leave it out, and pass "
        "target by name."
    )


def fit_target(indices: Tensor, n_examples: int, shape: Sequence[int]) -> Tensor:
    """Non-negative indices, one row per example, into an example's output of ``shape``."""
    if len(indices) not in (1, n_examples):
        raise ValueError(
            f"target must have one entry, or one per example ({n_examples}); found {len(indices)}."
        )
    if indices.shape[1] != len(shape):
        raise ValueError(
            f"target must have {len(shape)} indices, for an output of shape {tuple(shape)} per "
            f"example; found {tuple(indices[0].tolist())}."
        )
    sizes = torch.tensor(shape)
    outside = ((indices < -sizes) | (indices >= sizes)).any(dim=1)
    if outside.any():
        found = indices[outside][0].squeeze().tolist()
        raise ValueError(
            f"target must lie within an output of shape {tuple(shape)} per example; found {found}."
        )
    return (indices % sizes).expand(n_examples, -1)
