"""Run a user's model in evaluation mode, and leave it and torch as they were."""

import functools
import inspect
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn

# How many wrappers deep to look for the modules that a forward function uses.
_DEPTH = 5

_lock = threading.Lock()
_holders: Counter[tuple[int, str]] = Counter()


@contextmanager
def evaluating(
    forward_func: object, extra_args: Sequence[Any], device: torch.device
) -> Iterator[None]:
    """Gradients on, training mode off, and the global random state restored afterwards."""
    roots = _reachable_modules((forward_func, *extra_args), _DEPTH)
    modules = list({id(module): module for root in roots for module in root.modules()}.values())
    if active := sorted({_name(module) for module in modules if _is_active(module)}):
        warnings.warn(
            f"The model is in training mode, with {', '.join(active)} active. It is explained in "
            "evaluation mode and then put back; call model.eval() to silence this.",
            stacklevel=2,
        )
    flags: list[tuple[Any, str]] = [(module, "training") for module in modules]
    if device.type == "cuda" and any(_name(m) in ("RNN", "LSTM", "GRU") for m in modules):
        # cuDNN refuses the backward pass of a recurrent layer in evaluation mode.
        flags.append((torch.backends.cudnn, "enabled"))
    devices = [] if device.type == "cpu" else [device]
    with (
        _switched_off(flags),
        torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield


@contextmanager
def _switched_off(flags: Sequence[tuple[Any, str]]) -> Iterator[None]:
    """Hold flags at False. Of several threads, the last to leave switches them back on."""
    held = []
    try:
        with _lock:
            for owner, name in flags:
                if getattr(owner, name, False) or (id(owner), name) in _holders:
                    held.append((owner, name))
                    _holders[id(owner), name] += 1
                    setattr(owner, name, False)
        yield
    finally:
        with _lock:
            for owner, name in held:
                _holders[id(owner), name] -= 1
                if not _holders[id(owner), name]:
                    del _holders[id(owner), name]
                    setattr(owner, name, True)


def _name(module: nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return str(module.original_name)
    return type(module).__name__


def _is_active(module: nn.Module) -> bool:
    if not getattr(module, "training", False):
        return False
    name = _name(module)
    return "BatchNorm" in name or ("Dropout" in name and getattr(module, "p", 1) > 0)


def _reachable_modules(value: object, depth: int) -> Iterator[nn.Module]:
    """The modules in a forward function: itself, or what it closes over or is bound to."""
    if isinstance(value, nn.Module):
        yield value
    elif depth:
        for part in _parts(value):
            yield from _reachable_modules(part, depth - 1)


def _parts(value: object) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isfunction(value):
        parts = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # A variable that is not yet assigned.
                parts.append(cell.cell_contents)
        return [*parts, *(value.__defaults__ or ())]
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [item for item in items if callable(item)]
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    call = [type(value).__call__] if callable(value) else []
    return [*getattr(value, "__dict__", {}).values(), *call]
