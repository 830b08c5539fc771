"""Outputs that are probabilities: notice them, and get their logits back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from captum_mip._model.model import Model
from captum_mip._model.outputs import output_tensor

Squash = Literal["softmax", "sigmoid"]

# Names in the autograd graph: of squashes, also written out or hidden by compiling; and
# of products with weights, past which a squash no longer bounds the output.
_SQUASHES = ("softmax", "sigmoid", "reciprocal", "expbackward", "compiled", "differentiablegraph")
_PRODUCTS = ("Addmm", "Mm", "Bmm", "Mv", "Addmv", "Dot", "Conv", "Linear")
_FUNCTIONS: dict[str, Squash] = {"softmax": "softmax", "sigmoid": "sigmoid", "expit": "sigmoid"}


class _Recorder(TorchFunctionMode):
    """Remembers what went into the last softmax or sigmoid of this thread."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[Squash, Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").removeprefix("special_")
        if args and name in _FUNCTIONS:
            self._last = _FUNCTIONS[name], args[0], result
        return result

    def logits_of(self, output: Tensor, squash: Squash) -> Tensor | None:
        """The logits, if ``output`` is just the result of such a squash, reshaped."""
        if self._last is None:
            return None
        kind, logits, result = self._last
        if kind != squash or not torch.equal(result.flatten().to(output), output.flatten()):
            return None
        return logits.reshape(output.shape)


def find_squash(model: Model, class_dim: int, has_threshold: bool) -> Squash | None:
    """How the output was squashed, or None where its values are to be taken as they are."""
    sample = model.sample
    if not ((sample >= 0) & (sample <= 1)).all():
        return None
    recorder, output = _Recorder(), sample
    examples = torch.arange(1 if model.splittable else model.layout.n_examples)
    x = model.inputs(examples).requires_grad_()
    with suppress(RuntimeError), recorder:  # The model may refuse gradients, as NumPy does.
        output = output_tensor(model.run(x, examples))
    if recorder.logits_of(output, "sigmoid") is not None:
        return "sigmoid"
    # Logits can lie in [0, 1] by chance; a graph that shows no squash says that they do.
    if output.requires_grad and not _shows_squash(output):
        return None
    columns = sample.reshape(len(sample), *sample.shape[1:] or (1,))
    rounding = max(1e-4, 4 * torch.finfo(sample.dtype).eps)
    if columns.shape[class_dim] > 1 and ((columns.sum(class_dim) - 1).abs() < rounding).all():
        return "softmax"
    if has_threshold:
        return None
    raise ValueError(
        "The model's outputs lie between 0 and 1, but are not plainly those of a softmax or a "
        "sigmoid. For probabilities give threshold, such as threshold=0.5; for a regression give "
        "tolerance; or return the logits"
        + ("." if output.requires_grad else ". Also, no gradient reaches the input.")
    )


def _shows_squash(output: Tensor) -> bool:
    pending, seen = [output.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen or node.name().startswith(_PRODUCTS):
            continue
        if any(name in node.name().lower() for name in _SQUASHES):
            return True
        seen.add(node)
        pending.extend(parent for parent, _ in node.next_functions)
    return False


def unsquashed(model: Model, points: Tensor, examples: Tensor, squash: Squash) -> Tensor:
    """The logits behind the model's output.

    They are caught on their way in where possible, because saturated probabilities have
    lost both their values and their gradients.
    """
    with _Recorder() as recorder:
        output = output_tensor(model.run(points, examples))
    logits = recorder.logits_of(output, squash)
    if logits is not None:
        return logits
    tiny = torch.finfo(output.dtype).tiny
    if output.requires_grad:
        each = output.reshape(len(examples), -1)
        if (saturated := ((each < tiny) | (each == 1)).all(dim=1)).any():
            raise ValueError(
                f"The model's probabilities are all 0 or 1 for example "
                f"{int(examples[saturated.cpu()][0])}, so no gradient reaches the input. Let "
                "forward_func return the logits."
            )
    logits = output.clamp_min(tiny).log()
    return logits if squash == "softmax" else logits - (1 - output).clamp_min(tiny).log()
