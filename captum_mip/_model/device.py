"""Torch's default device: the CPU for our own bookkeeping, and the user's for their code."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

type Defaults = AbstractContextManager[Any]


def defaults() -> tuple[Defaults, Defaults]:
    """Ours and the user's. Torch's context slows every operation, so none is used on the CPU."""
    device = torch.get_default_device()
    return (nullcontext(),) * 2 if device.type == "cpu" else (torch.device("cpu"), device)
