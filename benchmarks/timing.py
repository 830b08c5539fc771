"""Measure one call: seconds, passes, the share of time outside the model, and peak memory.

Memory is read from /proc, so this runs on Linux with glibc.
"""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from torch import nn

from benchmarks.results import PassCounter

Call = Callable[[], object]
_MOST_REPEATS = 15


def compare(
    model: nn.Module, calls: dict[str, Call], seconds: float
) -> dict[str, dict[str, float]]:
    """Calls take turns for about ``seconds`` each, after a first run that gives their memory.

    That run starts from an emptied heap, and refilling it would weigh on short calls alone.
    """
    peaks = {name: _peak_megabytes(call) for name, call in calls.items()}
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in calls}
    start = time.perf_counter()
    for _ in range(_MOST_REPEATS):
        for name, call in calls.items():
            runs[name].append(_measure(model, call))
        if time.perf_counter() - start > seconds * len(calls):
            break
    return {
        name: {key: statistics.median(run[key] for run in own) for key in own[0]}
        | {"megabytes": peaks[name]}
        for name, own in runs.items()
    }


def _peak_megabytes(call: Call) -> float:
    before = resident_megabytes()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    call()
    return _status("VmHWM") - before


def _measure(model: nn.Module, call: Call) -> dict[str, float]:
    inside = [0.0]

    def timed(function: Callable) -> Callable:
        def wrapper(*args: object, **kwargs: object) -> object:
            start = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                inside[0] += time.perf_counter() - start

        return wrapper

    gc.collect()
    with (
        PassCounter(model) as passes,
        mock.patch.object(model, "forward", timed(model.forward)),
        mock.patch("torch.autograd.grad", timed(torch.autograd.grad)),
    ):
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "forward": passes.forward,
        "backward": passes.backward,
        "outside": 1 - inside[0] / seconds,
    }


def resident_megabytes() -> float:
    """After handing free memory back to the system."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return _status("VmRSS")


def _status(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
