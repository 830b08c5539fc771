"""What a door hands over to be explained."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from captum_mip._region import Tensors


@dataclass(frozen=True)
class Subject:
    """A function, and the tensors around which boxes are built.

    Attributes:
        baselines: What the map heads for, each of shape [references, 1 or examples, ...].
        clean: Under a ``NoiseTunnel``, those tensors without noise.
        cells: The mask of a map for which none is given.
        whole: [features], with ``choices`` as in :class:`Region`.
        is_provable: Boxes may be proved although the model is not differentiated.
        is_straight: As in :class:`Settings`.
    """

    forward_func: Callable[..., Any]
    inputs: Tensors
    is_tuple: bool = False
    baselines: Tensors | None = None
    clean: Tensors | None = None
    cells: Tensors | None = None
    whole: Tensor | None = None
    choices: Tensor | None = None
    is_provable: bool = False
    is_straight: bool = False
