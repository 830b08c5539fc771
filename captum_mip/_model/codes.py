"""Features that the model casts to integers: category codes in a floating-point column."""

import torch
from torch import Tensor

from captum_mip._model.tape import MOVES, Step, Tape, View


def cast_features(tape: Tape) -> Tensor | None:
    """The flat places in the tape's input of values that were cast to an index, if any."""
    found = [
        places.flatten()
        for step in tape.steps
        if step.name == "_to_copy"
        and step.tensor.dtype in (torch.int32, torch.int64)
        and step.args[0].tensor.is_floating_point()
        and (places := _places(step.args[0])) is not None
    ]
    return torch.cat(found).unique() if found else None


def _places(view: View) -> Tensor | None:
    """For each entry, the one entry of the input that it was made from."""
    step: Step = view.source
    if step.name == "input":
        return view.of(torch.arange(step.size, device=view.tensor.device))
    is_pointwise = len(step.views) == 1 and torch.Tag.pointwise in step.function.tags
    if not step.fills_storage or not (is_pointwise or step.name in MOVES):
        return None
    parts = {each: places for each in step.views if (places := _places(each)) is not None}
    if len(parts) < len(step.views):
        return None
    result = parts[step.views[0]] if is_pointwise else step.run(parts.__getitem__)
    return None if result.is_floating_point() else view.of(step.stored(result))
