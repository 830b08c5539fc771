"""What a model returns: find the tensor in it."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from captum_mip.checks import describe


def output_tensor(output: Any) -> Tensor:
    """The tensor in a model's output."""
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    elif type(output) is OrderedDict and _is_segmentation(output):
        output = output["out"]
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        key = repr(next(iter(output), "key")) if isinstance(output, Mapping) else "0"
        raise TypeError(
            "forward_func must return a tensor or an object with .logits; found "
            f"{describe(output)}. Wrap the model to pick the tensor: lambda *args: "
            f"model(*args)[{key}]. Through a NumPy array no gradient reaches the input."
        )
    return output


def _is_segmentation(output: Mapping[str, Any]) -> bool:
    """Whether this is what torchvision's segmentation models return."""
    return set(output) <= {"out", "aux"} and getattr(output.get("out"), "ndim", 0) == 4
