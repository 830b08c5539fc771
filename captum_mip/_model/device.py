"""Torch's default device: the CPU for our own bookkeeping, and the user's for their code."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

CPU = torch.device("cpu")


def by_default(device: torch.device) -> AbstractContextManager[Any]:
    """Make new tensors on ``device``. Torch's context slows every operation, so only if need be."""
    return nullcontext() if device == torch.get_default_device() else device
