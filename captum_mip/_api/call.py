"""One call, block by block, so that memory does not grow with the batch."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from captum_mip import _lp as lp
from captum_mip._api.explainer import Explainer
from captum_mip._api.explanation import Explanation
from captum_mip._api.features import Features, check_codes
from captum_mip._api.options import Options, check_options
from captum_mip._api.question import Subject, ask
from captum_mip._api.targets import Target
from captum_mip._boxes.box import Box
from captum_mip._boxes.linearised import Linearised
from captum_mip._boxes.plan import Settings, most_rows
from captum_mip._boxes.tested import Refinement
from captum_mip._checks import flag
from captum_mip._maps.paper import paper_scores
from captum_mip._maps.path import path_points, path_scores
from captum_mip._region import Groups, Layout, Tensors
from captum_mip._rows.probe import Probe
from captum_mip._rows.question import Question
from captum_mip._warn import warn

# Values held in the rows of one block: more examples per block cost less Python each.
_VALUES_PER_BLOCK = 2**24


def run(
    explainer: Explainer,
    subject: Subject,
    options: Options,
    target: Target,
    feature_mask: object,
    n_samples: int | None,
    refine: bool | None,
) -> Any:
    """Check a call and run it: ``attribute`` if ``refine`` is None, and otherwise ``explain``."""
    settings, solver = check_options(n_samples, options), lp.Solver(explainer._solver)
    shown = flag("show_progress", options.get("show_progress", False))
    features = Features.checked(subject.inputs, feature_mask, options, subject.baselines)
    for tensor in subject.inputs:
        if settings.delta is not None and 2 * settings.delta > torch.finfo(tensor.dtype).max:
            raise ValueError(
                f"delta must be at most half of the largest {tensor.dtype}, as scores reach 2δ; "
                f"found {settings.delta:g}."
            )
    solver.check()

    def answer(question: Question) -> Any:
        call = Call(question, features, settings, solver, shown, subject.is_tuple, subject.cells)
        return call.attribute() if refine is None else call.explain(refine)

    return ask(
        subject, explainer._meaning, target, options, "near" if refine is None else "ask", answer
    )


@dataclass(frozen=True)
class Call:
    """The checked arguments of a call."""

    question: Question
    features: Features
    settings: Settings
    solver: lp.Solver
    show_progress: bool
    is_tuple: bool
    cells: Tensors | None

    @property
    def layout(self) -> Layout:
        return self.question.reading.model.layout

    def attribute(self) -> Any:
        """The scores alone."""
        result = _Result(self.layout)
        for probe in self._probes(refine=False):
            if self.settings.penalty is None:
                result.put(self._path_scores(probe, self.settings))
            else:
                state = Linearised.of(probe, self.settings)
                boxes = [state.box(index, self.solver)[1] for index in range(len(probe.margins))]
                result.put(_paper_scores(state, boxes))
        return self._shaped(result.tensors)

    def explain(self, refine: bool) -> Explanation[Any]:
        """The scores and the boxes."""
        for_map, for_box = self.settings, self.settings
        if isinstance(cap := self.settings.max_rivals, int) and self.settings.penalty is None:
            for_map = replace(self.settings, max_rivals=min(path_points(for_map), cap // 2))
            for_box = replace(self.settings, max_rivals=cap - path_points(for_map))
        results: dict[str, _Result] = defaultdict(lambda: _Result(self.layout))
        targets, facts = [], []
        for start in self._probes(refine):
            state = Linearised.of(start, for_box)
            probe, solved, boxes = state.probe, [], []
            for index in range(len(probe.margins)):
                rows, box = state.box(index, self.solver)
                solved.append(box)
                if refine:
                    one = probe.take(slice(index, index + 1))
                    box = Refinement(one, self.solver, self.settings.seed).run(rows)
                    results["counterexample"].put(box.counterexample)
                boxes.append(box)
            if for_map.penalty is None and for_map.max_rivals != 0:
                results["attributions"].put(self._path_scores(start, for_map))
            else:
                results["attributions"].put(_paper_scores(state, solved))
            lower, upper = probe.region.corners(torch.cat([box.widths for box in boxes]))
            results["lower"].put(lower.clamp_min(-self.layout.largest))
            results["upper"].put(upper.clamp_max(self.layout.largest))
            targets.append(probe.target)
            exact = state.plan.everywhere > 0
            facts += [
                (b.slack, b.objective, b.rivals, b.counterexample_class, exact) for b in boxes
            ]
        slacks, objectives, rivals, classes, exacts = zip(*facts, strict=True)
        inputs, dtype, device = self.layout.inputs, self.layout.dtype, self.layout.device
        units = zip(self.features.scales or [torch.ones(())] * len(inputs), inputs, strict=True)
        shaped = {name: self._shaped(result.tensors) for name, result in results.items()}
        return Explanation(
            **{"counterexample": None, **shaped},
            inputs=self._shaped(tuple(tensor.clone() for tensor in inputs)),
            scale=self._shaped(tuple(s.to(like, copy=True).expand_as(like) for s, like in units)),
            target=torch.cat(targets),
            slack=torch.tensor(slacks, dtype=dtype, device=device),
            objective=torch.tensor(objectives, dtype=dtype, device=device),
            rivals=rivals,
            exact=torch.tensor(exacts, device=device),
            solver=self.solver.name,
            refined=refine,
            counterexample_class=torch.tensor(classes, device=device) if refine else None,
        )

    def _probes(self, refine: bool) -> Iterator[Probe]:
        model = self.question.reading.model
        size = model.points_per_pass
        if model.splittable:
            per_example = (
                2 * sum(self.layout.sizes) * most_rows(self.settings, model.sample[0].numel())
            )
            size = max(1, min(size, _VALUES_PER_BLOCK // per_example))
        hidden = not self.show_progress
        with tqdm(total=self.layout.n_examples, unit="example", disable=hidden) as progress:
            for region in self.features.regions(self.layout, size):
                check_codes(region, self.question.codes)
                probe = Probe.start(self.question, region)
                self._check_target(probe, refine)
                yield probe
                progress.update(len(region.x))

    def _check_target(self, probe: Probe, refine: bool) -> None:
        """No box holds around an input that is not of the target class."""
        behind = (probe.margins < 0).any(dim=1).nonzero()
        if len(behind) and refine:
            index = int(behind[0])
            raise ValueError(
                "With refine=True, target must be the predicted class; example "
                f"{int(probe.region.examples[index])} has target {int(probe.target[index])} but "
                f"is predicted as {int(probe.margins[index].argmin())}."
            )
        if len(behind) and not self.question.clean and self.settings.penalty in (None, math.inf):
            warn(
                "target is not the predicted class for some examples, so no box keeps it. The "
                "scores rank what supports it, and explain() reports the slack."
            )

    def _path_scores(self, probe: Probe, settings: Settings) -> Tensor:
        if self.cells is not None and self.features.masks is None:
            groups = Groups.from_mask(self.layout.flatten(self.cells, slice(1), torch.int64))
            probe = replace(probe, region=replace(probe.region, groups=groups))
        return path_scores(probe, settings, self.solver)

    def _shaped(self, tensors: Tensors) -> Any:
        return tensors if self.is_tuple else tensors[0]


def _paper_scores(state: Linearised, boxes: list[Box]) -> Tensor:
    losses = state.probe.region.delta - torch.cat([box.widths for box in boxes])
    return paper_scores(state.probe, losses, state.rows, state.settings.signed)


class _Result:
    """Tensors like the inputs, filled in the order of the examples."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._start = layout, 0
        self.tensors = tuple(like.new_empty(like.shape) for like in layout.inputs)

    def put(self, values: Any) -> None:
        for tensor, part in zip(self.tensors, self._layout.unflatten(values), strict=True):
            tensor[self._start : self._start + len(part)] = part
        self._start += len(values)
