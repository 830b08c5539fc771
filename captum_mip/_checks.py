"""Checks of single arguments. A message names the argument, the rule and the value."""

import math
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor


def describe(value: object) -> str:
    """A short account of a value, for an error message."""
    if isinstance(value, Tensor | np.ndarray):
        return f"{type(value).__name__} of shape {tuple(value.shape)} and dtype {value.dtype}"
    if value is None or isinstance(value, numbers.Number | str):
        return repr(value)
    return f"a value of type {type(value).__name__}"


def _scalar(value: object) -> Any:
    """Unwrap NumPy scalars and one-element arrays, which users compute from their data."""
    if isinstance(value, Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1:
        return value.item()
    return value


def whole_number(name: str, value: object, least: float = -math.inf) -> int:
    """``value`` as an int of at least ``least``."""
    number = _scalar(value)
    if isinstance(number, bool) or not isinstance(number, int):
        raise TypeError(f"{name} must be an integer; found {describe(value)}.")
    if number < least:
        raise ValueError(f"{name} must be at least {least}; found {number}.")
    return number


def real_number(name: str, value: object, allow_infinite: bool = False) -> float:
    """``value`` as a float."""
    number = _scalar(value)
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise TypeError(f"{name} must be a number; found {describe(value)}.")
    if math.isnan(number) or (math.isinf(number) and not allow_infinite):
        raise ValueError(f"{name} must be a finite number; found {number}.")
    return float(number)


def positive_number(name: str, value: object, allow_infinite: bool = False) -> float:
    """``value`` as a float above zero."""
    number = real_number(name, value, allow_infinite)
    if number <= 0:
        raise ValueError(f"{name} must be positive; found {number}.")
    return number


def flag(name: str, value: object) -> bool:
    """``value`` as a bool."""
    truth = _scalar(value)
    if not isinstance(truth, bool):
        raise TypeError(f"{name} must be True or False; found {describe(value)}.")
    return truth


def as_tensor(name: str, value: object) -> Tensor:
    """A detached real tensor from a tensor, an array, a pandas series, a list or a number."""
    if not isinstance(value, Tensor):
        try:
            value = torch.from_numpy(np.array(value))
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{name} must hold numbers; found {describe(value)}.") from error
    if value.is_complex():
        raise TypeError(f"{name} must hold real numbers; found {describe(value)}.")
    return value.detach()


def require_finite(what: str, values: Tensor, examples: Tensor | None = None) -> None:
    """Raise if a row of ``values`` has NaN or infinity. ``examples`` numbers the rows."""
    # A sum is several times faster than isfinite, and is finite in the usual case.
    if math.isfinite(values.detach().sum()):
        return
    bad = (~values.isfinite()).reshape(len(values), -1).any(dim=1).nonzero()
    if len(bad):
        example = int(bad[0] if examples is None else examples[int(bad[0])])
        raise ValueError(f"{what} is not finite (NaN or infinity) for example {example}.")
