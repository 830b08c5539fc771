"""One call, block by block, so that memory does not grow with the batch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._api.features import Features, check_codes, in_blocks
from captum_mip._api.meaning import Meaning
from captum_mip._api.options import Options, Refine, check_options
from captum_mip._api.question import ask
from captum_mip._api.scores import Unsaid
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target
from captum_mip._boxes.boxes import Boxes
from captum_mip._boxes.holding import holding_boxes
from captum_mip._boxes.linearised import Linearised
from captum_mip._boxes.plan import Settings, most_rows, shared_budget
from captum_mip._checks import flag
from captum_mip._maps.default import path_scores
from captum_mip._maps.paper import paper_scores
from captum_mip._maps.path import path_points
from captum_mip._region import Groups, Layout, Tensors
from captum_mip._rows.bounds.network import Capturer
from captum_mip._rows.probe import Probe
from captum_mip._rows.question import Question
from captum_mip._warn import warn

# Values held in the rows of one block: more examples per block cost less Python each.
_VALUES_PER_BLOCK = 2**24


def run(
    meaning: Meaning,
    solver_name: lp.SolverName,
    subject: Subject,
    options: Options,
    target: Target,
    feature_mask: object,
    n_samples: int | None,
    unsaid: Unsaid,
    finish: Callable[[Call], Any],
) -> Any:
    """Check a call, try the model, and let ``finish`` put the blocks' results together."""
    settings = replace(check_options(n_samples, options), is_straight=subject.is_straight)
    solver = lp.Solver(solver_name)
    shown = flag("show_progress", options.get("show_progress", False))
    features = Features.checked(subject, feature_mask, options)
    for tensor in filter(Tensor.is_floating_point, subject.inputs):
        if settings.delta is not None and 2 * settings.delta > torch.finfo(tensor.dtype).max:
            raise ValueError(
                f"delta must be at most half of the largest {tensor.dtype}, as scores reach 2δ; "
                f"found {settings.delta:g}."
            )
    solver.check()

    def answer(question: Question) -> Any:
        return finish(Call(question, subject, features, settings, solver, shown))

    return ask(subject, meaning, target, options, unsaid, answer)


@dataclass(frozen=True)
class Call:
    """The checked arguments of a call."""

    question: Question
    subject: Subject
    features: Features
    settings: Settings
    solver: lp.Solver
    show_progress: bool

    @property
    def layout(self) -> Layout:
        return self.question.reading.model.layout

    def shaped(self, tensors: Tensors) -> Any:
        """A tuple or a tensor, as the inputs were."""
        return tensors if self.subject.is_tuple else tensors[0]

    def maps(self) -> Iterator[Tensor]:
        """Each block's scores, [examples, features]."""
        for probe in self._probes(swaps_whole=self.features.baselines is not None):
            self._behind(probe, must_hold=False)
            if self.settings.penalty is None:
                yield self._path_scores(probe, self.settings)
            else:
                yield self._linearised(probe, self.settings, "")[0]

    def boxes(self, refine: Refine) -> Iterator[tuple[Tensor, Tensor, Boxes]]:
        """Each block's targets, scores and boxes."""
        is_provable = self.question.reading.model.gradients or self.subject.is_provable
        capturer = Capturer() if is_provable and refine != "tested" else None
        for probe in self._probes(swaps_whole=False):
            yield probe.target, *self._explained(probe, refine, capturer)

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
            for_map, for_box = shared_budget(settings, path_points(probe, settings))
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
        if probe.region.whole is not None:
            raise ValueError(
                "Integer inputs have no linearised box. Leave out penalty and refine=False, and "
                "explain the predicted class."
            )
        state = Linearised.of(probe, settings)
        widths, boxes = state.solve(self.solver, reason)
        return paper_scores(state.probe, widths, state.rows, settings.signed), boxes

    def _probes(self, swaps_whole: bool) -> Iterator[Probe]:
        model = self.question.reading.model
        size = model.points_per_pass
        if model.splittable:
            per_example = (
                2 * sum(self.layout.sizes) * most_rows(self.settings, model.sample[0].numel())
            )
            if not model.gradients:  # A margin for each group and rival.
                per_example += 8 * model.sample[0].numel() * min(sum(self.layout.sizes), 2**10)
            size = max(1, min(size, _VALUES_PER_BLOCK // per_example))
        for region in in_blocks(self.features, self.layout, size, self.show_progress):
            if model.gradients or not swaps_whole:
                check_codes(region, self.question.codes)
            yield Probe.start(self.question, region)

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
        if self.subject.cells is not None and self.features.masks is None:
            groups = Groups.from_mask(
                self.layout.flatten(self.subject.cells, slice(1), torch.int64)
            )
            probe = replace(probe, region=replace(probe.region, groups=groups))
        return path_scores(probe, settings, self.solver)
