"""The input behind NoiseTunnel's copies, so that they all explain its one prediction."""

import inspect

from captum.attr import NoiseTunnel

from captum_mip._region import Tensors

_TUNNEL = inspect.unwrap(NoiseTunnel.attribute).__code__


def clean_inputs(inputs: Tensors) -> Tensors | None:
    """Under a NoiseTunnel, ``inputs`` without their noise. It passes on nothing that says so."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _TUNNEL:
        frame = frame.f_back
    if frame is None:
        return None
    clean = frame.f_locals["inputs"]
    return tuple(
        own.detach().repeat_interleave(len(noisy) // len(own), dim=0)
        for own, noisy in zip(clean, inputs, strict=True)
    )
