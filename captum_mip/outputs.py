"""What a model returns: find the tensor in it, and undo a final softmax or sigmoid."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from captum_mip.checks import describe

# Names in the autograd graph. Past a product with weights, a squash no longer bounds the output.
_PRODUCTS = ("Addmm", "Mm", "Bmm", "Mv", "Addmv", "Dot", "Conv", "Linear")
_SQUASHES = {
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
    # Written out by hand, or hidden in a compiled graph.
    "Reciprocal": "other",
    "ExpBackward": "other",
    "Compiled": "other",
    "DifferentiableGraph": "other",
}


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


def squashes_behind(output: Tensor) -> set[str]:
    """What may hold the output between 0 and 1: "sigmoid", "softmax" or "other".

    Logits can lie in that range by chance, so the values alone do not tell.
    """
    found, pending, seen = set(), [output.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen or node.name().startswith(_PRODUCTS):
            continue
        seen.add(node)
        if kinds := {kind for name, kind in _SQUASHES.items() if name in node.name()}:
            found |= kinds
        else:
            pending.extend(parent for parent, _ in node.next_functions)
    return found


class SquashRecorder(TorchFunctionMode):
    """Remembers what went into the last softmax or sigmoid of this thread.

    Saturated probabilities have lost their logits' values and gradients, so taking
    their logarithm is not enough.
    """

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").removeprefix("special_")
        if args and name in ("softmax", "sigmoid", "expit"):
            self._last = args[0], result
        return result

    def logits_of(self, output: Tensor) -> Tensor | None:
        """The logits, if ``output`` is just the last squash's result, reshaped."""
        if self._last is None or self._last[1].numel() != output.numel():
            return None
        logits, result = (part.reshape(output.shape) for part in self._last)
        return logits if torch.equal(result.to(output), output) else None
