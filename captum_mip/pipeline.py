"""One call, from checked arguments to results shaped like the inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from captum_mip import lp
from captum_mip.block import Block, Features
from captum_mip.boxes import Box
from captum_mip.checks import require_finite
from captum_mip.explanation import Explanation
from captum_mip.features import Layout, Tensors, check_bounds, check_scale
from captum_mip.groups import check_mask
from captum_mip.method import Linearized
from captum_mip.options import Options, Settings
from captum_mip.plan import check_size, make_plan
from captum_mip.reading import OutputSpec, read_output
from captum_mip.trial import bind

# Values held in the rows of one block: more examples per block cost less Python each.
_VALUES_PER_BLOCK = 2**24


@dataclass(frozen=True)
class Request:
    """The checked arguments of a call. ``inputs`` are what the box is built around."""

    forward_func: Callable[..., Any]
    inputs: Tensors
    is_tuple: bool
    target: Tensor | None
    settings: Settings
    may_mix_units: bool


class Pipeline:
    """Runs a request block by block, so that memory does not grow with the batch."""

    def __init__(
        self,
        request: Request,
        feature_mask: object,
        options: Options,
        spec: OutputSpec,
        solver: lp.Solver,
    ) -> None:
        inputs, settings = request.inputs, request.settings
        masks = check_mask(feature_mask, inputs)
        if masks is None:
            check_size(sum(tensor[0].numel() for tensor in inputs))
        for tensor in inputs:
            require_finite("The input", tensor)
        self._features = Features(
            masks,
            check_scale(options.get("scale"), inputs),
            check_bounds(options.get("bounds"), inputs),
        )
        model, target = bind(
            request.forward_func,
            inputs,
            settings.extra_args,
            settings.internal_batch_size,
            request.target,
        )
        self._request, self._solver, self._layout = request, solver, model.layout
        self._reading = read_output(model, spec, target)
        self._plan = make_plan(settings, self._reading.n_rivals)

    def attribute(self) -> Tensor | Tensors:
        """The scores alone. The graded map needs no box, so none is solved for it."""
        attributions = _Result(self._layout)
        for state in self._states():
            needs_boxes = self._request.settings.penalty is not None
            boxes = self._boxes(state, refine=False)[0] if needs_boxes else []
            attributions.put(state.subject.block, state.scores(boxes))
        return self._shaped(attributions.tensors)

    def explain(self, refine: bool) -> Explanation[Any]:
        """The scores and the boxes."""
        attributions, lower, upper = (_Result(self._layout) for _ in range(3))
        counterexample = _Result(self._layout) if refine else None
        targets, slacks, objectives, rivals, classes = [], [], [], [], []
        for state in self._states(refine):
            block = state.subject.block
            solved, boxes = self._boxes(state, refine)
            attributions.put(block, state.scores(solved))
            corners = block.box(torch.cat([box.widths for box in boxes]), state.delta)
            lower.put(block, corners[0])
            upper.put(block, corners[1])
            if counterexample is not None:
                points = [box.counterexample for box in boxes if box.counterexample is not None]
                counterexample.put(block, torch.cat(points))
            targets.append(state.subject.goal.target)
            slacks += [box.slack for box in boxes]
            objectives += [box.objective for box in boxes]
            rivals += [box.rivals for box in boxes]
            classes += [box.counterexample_class for box in boxes]
        dtype, device = self._layout.dtype, self._layout.device
        return Explanation(
            attributions=self._shaped(attributions.tensors),
            lower=self._shaped(lower.tensors),
            upper=self._shaped(upper.tensors),
            inputs=self._shaped(tuple(tensor.clone() for tensor in self._layout.inputs)),
            scale=self._shaped(self._units()),
            target=torch.cat(targets),
            slack=torch.tensor(slacks, dtype=dtype, device=device),
            objective=torch.tensor(objectives, dtype=dtype, device=device),
            rivals=tuple(rivals),
            exact=torch.full((len(rivals),), self._plan.exact, device=device),
            solver=self._solver.name,
            refined=refine,
            counterexample=counterexample and self._shaped(counterexample.tensors),
            counterexample_class=torch.tensor(classes, device=device) if refine else None,
        )

    def _states(self, refine: bool = False) -> Iterator[Linearized]:
        model, settings = self._reading.model, self._request.settings
        size = model.rows_per_pass
        if model.splittable:
            per_example = 2 * sum(self._layout.sizes) * self._plan.n_rows
            size = max(1, min(size, _VALUES_PER_BLOCK // per_example))
        check_units = self._request.may_mix_units and self._features.scales is None
        with tqdm(
            total=self._layout.n_examples, unit="example", disable=not settings.show_progress
        ) as progress:
            for block in self._features.blocks(self._layout, size):
                check_size(block.groups.count, self._plan.n_rows)
                state = Linearized.of(self._reading, block, settings, self._plan, check_units)
                state.check_target(refine)
                check_units = False
                yield state
                progress.update(len(block.x))

    def _boxes(self, state: Linearized, refine: bool) -> tuple[list[Box], list[Box]]:
        pairs = [state.box(index, self._solver, refine) for index in range(len(state.delta))]
        return [solved for solved, _ in pairs], [reported for _, reported in pairs]

    def _units(self) -> Tensors:
        inputs = self._layout.inputs
        scales = self._features.scales or [torch.ones(())] * len(inputs)
        return tuple(
            s.to(like, copy=True).expand_as(like) for s, like in zip(scales, inputs, strict=True)
        )

    def _shaped(self, tensors: Tensors) -> Any:
        return tensors if self._request.is_tuple else tensors[0]


class _Result:
    """Tensors like the inputs, filled block by block."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.tensors = tuple(like.new_empty(like.shape) for like in layout.inputs)

    def put(self, block: Block, rows: Tensor) -> None:
        start = int(block.examples[0])
        for tensor, part in zip(self.tensors, self._layout.unflatten(rows), strict=True):
            tensor[start : start + len(part)] = part
