"""A call's blocks, put together in the shape of its inputs."""

from typing import Any

import torch
from torch import Tensor

from captum_mip._api.call import Call
from captum_mip._api.explanation import Explanation
from captum_mip._api.options import Refine


def attributions(call: Call) -> Any:
    """The result of ``attribute``."""
    result = _Result(call)
    for scores in call.maps():
        result.put(scores)
    return result.shaped


def explanation(call: Call, refine: Refine) -> Explanation[Any]:
    """The result of ``explain``."""
    layout, targets, facts = call.layout, [], []
    maps, lower, upper, counterexample = (_Result(call) for _ in range(4))
    for target, scores, boxes in call.boxes(refine):
        maps.put(scores)
        lower.put(boxes.lower.clamp_min(-layout.largest))
        upper.put(boxes.upper.clamp_max(layout.largest))
        counterexample.put(boxes.counterexample)
        targets.append(target)
        facts += boxes.facts
    inputs, dtype, device = layout.inputs, layout.dtype, layout.device
    units = zip(call.features.scales or [torch.ones(())] * len(inputs), maps.tensors, strict=True)
    holds = [own.guarantee != "linearised" for own in facts]
    classes = torch.tensor([own.counterexample_class for own in facts], device=device)
    return Explanation(
        attributions=maps.shaped,
        lower=lower.shaped,
        upper=upper.shaped,
        inputs=call.shaped(tuple(tensor.clone() for tensor in inputs)),
        scale=call.shaped(tuple(s.to(like, copy=True).expand_as(like) for s, like in units)),
        target=torch.cat(targets),
        guarantee=tuple(own.guarantee for own in facts),
        reason=tuple(own.reason for own in facts),
        slack=torch.tensor([own.slack for own in facts], dtype=dtype, device=device),
        objective=torch.tensor([own.objective for own in facts], dtype=dtype, device=device),
        rivals=tuple(own.rivals for own in facts),
        exact=torch.tensor([own.exact for own in facts], device=device),
        solver=call.solver.settled(),
        refined=all(holds),
        counterexample=counterexample.shaped if any(holds) else None,
        counterexample_class=classes if any(holds) else None,
    )


class _Result:
    """Floating-point tensors shaped like the inputs, filled in the order of the examples."""

    def __init__(self, call: Call) -> None:
        self._sizes, self._start, flat = call.layout.sizes, 0, call.layout.dtype
        self.tensors = tuple(
            like.new_empty(like.shape, dtype=like.dtype if like.is_floating_point() else flat)
            for like in call.layout.inputs
        )
        self.shaped = call.shaped(self.tensors)

    def put(self, values: Tensor) -> None:
        """``values`` is [examples, features]."""
        for tensor, part in zip(self.tensors, values.split(self._sizes, dim=1), strict=True):
            tensor.view(-1, part.shape[1])[self._start : self._start + len(part)] = part
        self._start += len(values)
