"""What a model returns: find the tensor in it."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from captum_mip._checks import as_tensor, describe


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
            f"model(*args)[{key}]. Through a NumPy array no gradient reaches the input; "
            "give the constructor gradients=False for that."
        )
    return output


def from_array(output: Any) -> Any:
    """A NumPy array, a pandas frame or a list of numbers as a tensor, and all else as it is."""
    is_list = isinstance(output, list) and not any(map(torch.is_tensor, tree_leaves(output)))
    if not is_list and (torch.is_tensor(output) or not hasattr(output, "__array__")):
        return output
    return as_tensor("The model's output", output)


def tensors_in(output: Any) -> list[Tensor]:
    """Every tensor in an output, also among the attributes of a plain object."""
    leaves = [x if torch.is_tensor(x) else getattr(x, "__dict__", x) for x in tree_leaves(output)]
    return [leaf for leaf in tree_leaves(leaves) if isinstance(leaf, Tensor)]


def fingerprint(output: Any) -> Tensor:
    """One tensor by which outputs of any structure are compared, with the examples first."""
    if isinstance(output, list) and all(isinstance(entry, Mapping) for entry in output):
        # torchvision's detectors return one dict for each example.
        sums = [sum(part.sum().item() for part in tensors_in(entry)) for entry in output]
        return torch.tensor(sums)[:, None]
    # A scalar, such as a loss, comes last.
    tensors = sorted(tensors_in(output), key=lambda tensor: not tensor.dim())
    return tensors[0] if tensors else output_tensor(output)


def _is_segmentation(output: Mapping[str, Any]) -> bool:
    """Whether this is what torchvision's segmentation models return."""
    return set(output) <= {"out", "aux"} and getattr(output.get("out"), "ndim", 0) == 4
