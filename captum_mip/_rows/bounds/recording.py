"""The steps of functions that can be proved, with their constants on the CPU."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from captum_mip._model.tape import Step, Tape, View, identity
from captum_mip._rows.bounds import operations
from captum_mip._rows.bounds.operations import UnprovableError

# The most results of activations and of max pooling. A proof's time grows as their square.
MAX_UNITS = 16_384
_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr"}


class _Readers(TorchFunctionMode):
    """Notes the ways out of torch that pass no operation on the tape."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READERS and self._tape.view(args[0]) is not None:
            self._tape.decisions.append(name)
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class Recording:
    """The ``steps`` of a tape that its ``output`` needs, and their ``constants`` by identity."""

    tape: Tape
    steps: list[Step]
    output: View
    constants: dict[Hashable, Tensor]

    @classmethod
    @torch.no_grad()
    def of(cls, function: Callable[[Tensor], Tensor], x: Tensor) -> Recording:
        """Of ``function`` at the single point ``x``, or ``UnprovableError``."""
        x = x.clone(memory_format=torch.contiguous_format)
        with Tape(x).recording() as tape, _Readers(tape):
            margins = function(x)
        if tape.decisions:
            raise UnprovableError(
                f"The model branches on a value, or reads one, in {tape.decisions[0]}."
            )
        output = tape.view(margins)
        if output is None:
            raise UnprovableError("The model's output is not computed from its input by torch.")
        needed = ancestors(output.source, lambda step: True)
        steps = [step for step in tape.steps[1:] if step in needed]
        for step in steps:
            operations.check(step)
        units = sum(step.tensor.numel() for step in steps if step.name in operations.NONLINEAR)
        if units > MAX_UNITS:
            raise UnprovableError(
                f"The model has {units:,} nonlinear units; the limit is {MAX_UNITS:,}."
            )
        constants = {identity(each): each for step in steps for each in step.constants}
        if any(each.layout != torch.strided for each in constants.values()):
            raise UnprovableError("The model uses a sparse tensor, which bounds do not cover.")
        return cls(tape, steps, output, constants)


def bring_to_cpu(recordings: Sequence[Recording]) -> dict[Tensor, Hashable]:
    """Give the steps copies of their constants, with one wait for each device.

    Returns a key for each copy, which equal constants share.
    """
    if any(each.tape.changed_a_constant for each in recordings):
        raise UnprovableError("The model changes a tensor in place after using it.")
    constants = {key: own for each in recordings for key, own in each.constants.items()}
    copies, keys = {}, dict[Tensor, Hashable]()
    for device in {own.device for own in constants.values()}:
        some = {key: own for key, own in constants.items() if own.device == device}
        parts = [_bytes(own) for own in some.values()]
        data = torch.cat(parts).cpu().split([len(part) for part in parts])
        for (key, own), part in zip(some.items(), data, strict=True):
            copies[key] = part.clone().view(own.dtype).view(own.shape)
            keys[copies[key]] = own.dtype, own.shape, hashlib.sha1(part.numpy().data).digest()
    for step in (step for each in recordings for step in each.steps):
        vars(step).update(vars(step.with_constants(lambda own: copies[identity(own)])))
    return keys


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def ancestors(last: Step, is_passed: Callable[[Step], bool]) -> set[Step]:
    """``last`` and the steps that it depends on, through those that are passed."""
    found, pending = {last}, [last]
    while pending:
        step = pending.pop()
        sources = [view.source for view in step.views] if is_passed(step) else []
        for source in (*sources, step.before if not step.fills_storage else None):
            if isinstance(source, Step) and source not in found:
                found.add(source)
                pending.append(source)
    return found
