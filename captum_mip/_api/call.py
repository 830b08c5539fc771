"""One call, block by block, so that memory does not grow with the batch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from tqdm.auto import tqdm

from captum_mip import _lp as lp
from captum_mip._api.explainer import Explainer
from captum_mip._api.explanation import Explanation
from captum_mip._api.features import Features, check_codes
from captum_mip._api.options import Options, Refine, check_options
from captum_mip._api.question import Subject, ask
from captum_mip._api.targets import Target
from captum_mip._boxes.boxes import Boxes
from captum_mip._boxes.holding import holding_boxes
from captum_mip._boxes.linearised import Linearised
from captum_mip._boxes.plan import Settings, most_rows, shared_budget
from captum_mip._checks import flag
from captum_mip._maps.paper import paper_scores
from captum_mip._maps.path import path_points, path_scores
from captum_mip._region import Groups, Layout, Tensors
from captum_mip._rows.bounds.network import Capturer
from captum_mip._rows.probe import Probe
from captum_mip._rows.question import Question
from captum_mip._warn import warn

# Values held in the rows of one block: more examples per block cost less Python each.
_VALUES_PER_BLOCK = 2**24
_LIKE_INPUTS = ("attributions", "lower", "upper", "counterexample")


def run(
    explainer: Explainer,
    subject: Subject,
    options: Options,
    target: Target,
    feature_mask: object,
    n_samples: int | None,
    refine: Refine | Literal["map"],
) -> Any:
    """Check a call and run it: ``attribute`` if ``refine`` is "map", and otherwise ``explain``."""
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
        return call.attribute() if refine == "map" else call.explain(refine)

    return ask(
        subject, explainer._meaning, target, options, "near" if refine == "map" else "ask", answer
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
        for probe in self._probes():
            self._behind(probe, must_hold=False)
            if self.settings.penalty is None:
                result.put(self._path_scores(probe, self.settings))
            else:
                result.put(self._linearised(probe, self.settings, "")[0])
        return self._shaped(result.tensors)

    def explain(self, refine: Refine) -> Explanation[Any]:
        """The scores and the boxes."""
        results = {name: _Result(self.layout) for name in _LIKE_INPUTS}
        targets, facts, largest = [], [], self.layout.largest
        capturer = None if refine == "tested" else Capturer()
        for probe in self._probes():
            scores, boxes = self._explained(probe, refine, capturer)
            corners = boxes.lower.clamp_min(-largest), boxes.upper.clamp_max(largest)
            for result, values in zip(
                results.values(), (scores, *corners, boxes.counterexample), strict=True
            ):
                result.put(values)
            targets.append(probe.target)
            facts += boxes.facts
        inputs, dtype, device = self.layout.inputs, self.layout.dtype, self.layout.device
        units = zip(self.features.scales or [torch.ones(())] * len(inputs), inputs, strict=True)
        shaped = {name: self._shaped(result.tensors) for name, result in results.items()}
        holds = [own.guarantee != "linearised" for own in facts]
        classes = torch.tensor([own.counterexample_class for own in facts], device=device)
        return Explanation(
            **shaped | ({} if any(holds) else {"counterexample": None}),
            inputs=self._shaped(tuple(tensor.clone() for tensor in inputs)),
            scale=self._shaped(tuple(s.to(like, copy=True).expand_as(like) for s, like in units)),
            target=torch.cat(targets),
            guarantee=tuple(own.guarantee for own in facts),
            reason=tuple(own.reason for own in facts),
            slack=torch.tensor([own.slack for own in facts], dtype=dtype, device=device),
            objective=torch.tensor([own.objective for own in facts], dtype=dtype, device=device),
            rivals=tuple(own.rivals for own in facts),
            exact=torch.tensor([own.exact for own in facts], device=device),
            solver=self.solver.settled(),
            refined=all(holds),
            counterexample_class=classes if any(holds) else None,
        )

    def _explained(
        self, probe: Probe, refine: Refine, capturer: Capturer | None
    ) -> tuple[Tensor, Boxes]:
        """One block's scores, [examples, features], and boxes."""
        settings, is_behind = self.settings, self._behind(probe, must_hold=bool(refine))
        if settings.penalty is not None:
            scores, boxes = self._linearised(probe, settings, "penalty asked for the paper's box.")
            return scores, holding_boxes(
                probe, settings, capturer, self.solver
            ) if refine else boxes
        if refine is False:
            for_map, for_box = shared_budget(settings, path_points(probe.region, settings))
            scores, boxes = self._linearised(
                probe, for_box, "refine=False asked for the paper's box."
            )
            return self._path_scores(probe, for_map) if for_map.max_rivals != 0 else scores, boxes
        parts = []
        if is_behind.any():
            reason = "A margin is negative at the input, so no box holds."
            parts.append(self._linearised(probe.take(is_behind), settings, reason)[1])
        if not is_behind.all():
            parts.append(holding_boxes(probe.take(~is_behind), settings, capturer, self.solver))
        return self._path_scores(probe, settings), Boxes.joined(parts)

    def _linearised(self, probe: Probe, settings: Settings, reason: str) -> tuple[Tensor, Boxes]:
        """The paper's scores and boxes."""
        state = Linearised.of(probe, settings)
        widths, boxes = state.solve(self.solver, reason)
        return paper_scores(state.probe, widths, state.rows, settings.signed), boxes

    def _probes(self) -> Iterator[Probe]:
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
                yield probe
                progress.update(len(region.x))

    def _behind(self, probe: Probe, must_hold: bool) -> Tensor:
        """[examples], on the CPU: those with a negative margin, around which no box holds."""
        is_behind = (probe.margins < 0).any(dim=1).cpu()
        if not is_behind.any():
            return is_behind
        one = probe.take(is_behind.nonzero()[0])
        example, target = int(one.region.examples), int(one.target)
        if must_hold:
            rival = int(one.margins.argmin())
            raise ValueError(
                f"For a box to hold, target must be the predicted class; example {example} has "
                f"target {target} but is predicted as {rival}."
                if target >= 0
                else f"For a box to hold, keep must; example {example} breaks margin {rival}."
            )
        if not self.question.clean and self.settings.penalty in (None, math.inf):
            cause = "target is not the predicted class" if target >= 0 else "keep does not hold"
            warn(
                f"{cause} for some examples, so no box keeps it. The scores rank what supports "
                "it, and explain() gives the linearised box and its slack."
            )
        return is_behind

    def _path_scores(self, probe: Probe, settings: Settings) -> Tensor:
        if self.cells is not None and self.features.masks is None:
            groups = Groups.from_mask(self.layout.flatten(self.cells, slice(1), torch.int64))
            probe = replace(probe, region=replace(probe.region, groups=groups))
        return path_scores(probe, settings, self.solver)

    def _shaped(self, tensors: Tensors) -> Any:
        return tensors if self.is_tuple else tensors[0]


class _Result:
    """Tensors like the inputs, filled in the order of the examples."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._start = layout, 0
        self.tensors = tuple(like.new_empty(like.shape) for like in layout.inputs)

    def put(self, values: Any) -> None:
        for tensor, part in zip(self.tensors, self._layout.unflatten(values), strict=True):
            tensor[self._start : self._start + len(part)] = part
        self._start += len(values)
