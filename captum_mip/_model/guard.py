"""Run the modules that a model calls in evaluation mode, and put them back afterwards."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from captum_mip._model.shared import is_held, shared
from captum_mip._warn import warn


@contextmanager
def evaluating(forward_func: object) -> Iterator[None]:
    """Gradients on, and training mode off in every module that this thread runs."""
    with ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
        guard = _Guard(stack)
        # A bound method, such as model.forward, passes its own module's hooks by.
        root = getattr(forward_func, "__self__", forward_func)
        if isinstance(root, nn.Module):
            guard.hold(root)
        # Torch warns of any global hook when a compiled module is called.
        if not hasattr(root, "_orig_mod"):
            stack.enter_context(register_module_forward_pre_hook(guard.on_call))
        yield


class _Guard:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._thread = stack, threading.get_ident()
        self._seen: dict[int, nn.Module] = {}

    def on_call(self, module: nn.Module, _: object) -> None:
        if torch.compiler.is_compiling() or id(module) in self._seen:
            return
        if threading.get_ident() == self._thread:
            self.hold(module)

    def hold(self, root: nn.Module) -> None:
        modules = {id(module): module for module in root.modules()}
        self._seen.update(modules)
        if active := sorted({_name(module) for module in modules.values() if _is_active(module)}):
            warn(
                f"The model is in training mode, with {', '.join(active)} active. It is explained "
                "in evaluation mode and then put back; call model.eval() to silence this."
            )
        for module in modules.values():
            self._switch_off(module, "training")
            # cuDNN refuses the backward pass of a recurrent layer in evaluation mode.
            if isinstance(module, nn.RNNBase | torch.jit.ScriptModule):
                weight = getattr(module, "weight_ih_l0", None)
                if weight is not None and weight.is_cuda:
                    self._switch_off(torch.backends.cudnn, "enabled")

    def _switch_off(self, owner: Any, name: str) -> None:
        key = id(owner), name
        if getattr(owner, name, False) or is_held(key):
            self._stack.enter_context(shared(key, lambda: _off(owner, name)))


@contextmanager
def _off(owner: Any, name: str) -> Iterator[None]:
    setattr(owner, name, False)
    try:
        yield
    finally:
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
