"""Warnings that point at the user's line, however deep they arise."""

import inspect
import warnings

_LIBRARIES = ("captum_mip", "captum", "torch", "contextlib")


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
