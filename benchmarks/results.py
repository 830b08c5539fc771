"""Stored results, counted passes, intervals and tables, shared by the benchmarks."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats

import captum_mip

RESULTS = Path(__file__).parent / "results"


def stored(name: str, compute: Callable[[], Any]) -> Any:
    """The result kept under ``name``, computed only if no earlier run finished it."""
    path = RESULTS / f"{name}.pt"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(compute(), path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return torch.load(path, weights_only=True)


def source_hash() -> str:
    """Changes when the package does."""
    files = sorted(Path(captum_mip.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


class PassCounter:
    """Counts the rows that go forward and backward through a module."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.forward = self.backward = 0

    def __enter__(self) -> PassCounter:
        self._handle = self._model.register_forward_hook(self._count)
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.remove()

    def _count(self, _: object, __: object, output: torch.Tensor) -> None:
        self.forward += len(output)
        if output.requires_grad:
            output.register_hook(self._count_backward)

    def _count_backward(self, gradient: torch.Tensor) -> None:
        self.backward += len(gradient)


def paired(values: torch.Tensor, reference: torch.Tensor) -> str:
    """The mean of ``values``, and its paired difference from ``reference`` with a 95% interval."""
    if values is reference:
        return f"{values.mean():.3f}"
    differences = (values - reference).numpy()
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{values.mean():.3f} ({np.mean(differences):+.3f} ± {half:.3f})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """In Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
