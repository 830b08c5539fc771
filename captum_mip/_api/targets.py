"""Captum's forms of ``target``, brought to one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from captum_mip._checks import as_tensor, describe

Target = int | np.integer | np.ndarray | Tensor | Sequence[int] | list[tuple[int, ...]] | None


def parse_target(target: Target, name: str = "target") -> Tensor | None:
    """Indices of shape [one or one per example, output dimensions], on the CPU."""
    if target is None:
        return None
    entries = tree_map_only(Tensor, lambda t: t.item() if t.numel() == 1 else t, target)
    try:
        indices = as_tensor(name, entries).cpu()
    except TypeError as error:
        raise _wrong_type(name, target) from error
    is_tuples = isinstance(target, list | tuple) and indices.dim() == 2
    if isinstance(target, tuple):
        indices = indices[None]
    if not indices.numel():
        raise ValueError(f"{name} must not be empty; found {describe(target)}.")
    if indices.is_floating_point() or indices.dtype == torch.bool or indices.dim() > 2:
        raise _wrong_type(name, target)
    if indices.dim() == 2 and indices.shape[1] > 1 and not (is_tuples or isinstance(target, tuple)):
        raise _wrong_type(name, target)
    return indices.long().reshape(len(indices) if indices.dim() else 1, -1)


def _wrong_type(name: str, target: object) -> TypeError:
    return TypeError(
        f"{name} must be None, an integer, a tuple of integers, or one of either per example; "
        f"found {describe(target)}. If this is baselines, which IntegratedGradients takes in "
        "second position: pass baselines and target by name."
    )


def fit_target(
    indices: Tensor, n_examples: int, shape: Sequence[int], name: str = "target"
) -> Tensor:
    """[examples, dimensions]: non-negative indices into an example's output of ``shape``."""
    if len(indices) not in (1, n_examples):
        raise ValueError(
            f"{name} must have one entry, or one per example ({n_examples}); found {len(indices)}."
        )
    if indices.shape[1] != len(shape):
        raise ValueError(
            f"{name} must have {len(shape)} indices, for an output of shape {tuple(shape)} per "
            f"example; found {tuple(indices[0].tolist())}."
        )
    sizes = torch.tensor(shape)
    outside = ((indices < -sizes) | (indices >= sizes)).any(dim=1)
    if outside.any():
        found = indices[outside][0].squeeze().tolist()
        raise ValueError(
            f"{name} must lie within an output of shape {tuple(shape)} per example; found {found}."
        )
    return (indices % sizes).expand(n_examples, -1)


def locate(
    target: Tensor | None, n_examples: int, shape: torch.Size, class_dim: int
) -> tuple[Tensor, Tensor | None]:
    """Split ``target`` into each example's position and its class or column."""
    n_columns = shape[class_dim - 1]
    if shape.numel() == n_columns and (target is None or target.shape[1] == 1):
        position = torch.zeros(n_examples, len(shape) - 1, dtype=torch.long)
        return position, None if target is None else fit_target(target, n_examples, [n_columns])[
            :, 0
        ]
    if target is None:
        raise ValueError(
            f"target must be a tuple that names one entry of an output of shape {tuple(shape)} "
            "per example, such as (class, row, column); found None."
        )
    indices = fit_target(target, n_examples, shape)
    return indices[:, torch.arange(len(shape)) != class_dim - 1], indices[:, class_dim - 1]
