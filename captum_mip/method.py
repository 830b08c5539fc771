"""The method on one block of examples: rows, then boxes, then scores."""

import math
import warnings
from dataclasses import dataclass, replace
from itertools import chain, islice

import torch
from torch import Tensor

from captum_mip import lp, scores
from captum_mip.block import Block
from captum_mip.boxes import Box, BoxSolver
from captum_mip.linearize import Subject
from captum_mip.noise import Copies
from captum_mip.options import Settings
from captum_mip.plan import Plan
from captum_mip.reading import Reading
from captum_mip.refine import Refinement
from captum_mip.relinearize import relinearized
from captum_mip.rivals import RivalSearch
from captum_mip.rows import Row, default_delta, make_rows
from captum_mip.tangents import POOLED, first_tangents
from captum_mip.units import warn_of_mixed_units

# The default δ is read off this many tangents, which are held until it is known.
_TANGENTS_FOR_DELTA = 21


@dataclass(frozen=True)
class Linearized:
    """A block with the rows that need no LP to choose them."""

    subject: Subject
    copies: Copies
    rows: list[Row]
    delta: Tensor
    settings: Settings
    plan: Plan

    @classmethod
    def of(
        cls, reading: Reading, block: Block, settings: Settings, plan: Plan, check_units: bool
    ) -> "Linearized":
        subject, at_x = Subject.start(reading, block)
        copies = Copies.of(block, settings.noise_std, settings.seed)
        tangents = first_tangents(subject, at_x, copies, plan)
        first = list(islice(tangents, _TANGENTS_FOR_DELTA))
        if check_units:
            warn_of_mixed_units(reading.model.layout, block.x, first[0].gradient)
        if settings.delta is None:
            # Scores reach 2δ, which must stay finite in half precision too.
            largest = min(torch.finfo(t.dtype).max for t in reading.model.layout.inputs)
            delta = default_delta(first, block).clamp_max(largest / 4)
        else:
            delta = block.x.new_full((len(block.x), 1), settings.delta)
        count = plan.n_rows - plan.search
        rows = make_rows(chain(first, tangents), count, block, delta, plan.search > 0)
        return cls(subject, copies, rows, delta, settings, plan)

    def check_target(self, refine: bool) -> None:
        """No box holds around an input that is not of the target class."""
        behind = (self.subject.margins < 0).any(dim=1).nonzero()
        if not len(behind):
            return
        if refine:
            index = int(behind[0])
            raise ValueError(
                "With refine=True, target must be the predicted class; example "
                f"{int(self.subject.block.examples[index])} has target "
                f"{int(self.subject.goal.classes[index])} but is predicted as "
                f"{int(self.subject.margins[index].argmin())}."
            )
        if self.settings.penalty in (None, math.inf):
            warnings.warn(
                "target is not the predicted class for some examples, so no box keeps it. The "
                "scores rank what would lose it further, and explain() reports the slack.",
                stacklevel=2,
            )

    def box(self, index: int, backend: lp.Solver, refine: bool) -> tuple[Box, Box]:
        """The LP's box for one example, and the box to report."""
        subject, penalty = self.subject.pick(index), self.settings.penalty or math.inf
        solver = BoxSolver(subject.block, self.delta[index][None], penalty, backend)
        rows = [row.pick(index) for row in self.rows]
        if self.plan.search:
            rows = RivalSearch(subject, self.copies.pick(index), self.plan, solver).extend(rows)
        solution = solver.solve(rows)
        if self.settings.penalty == math.inf and solution.slack and subject.margins.min() >= 0:
            warnings.warn(
                "The hard LP (penalty=math.inf) has no solution, as a noisy copy's row prefers a "
                "rival. It was solved with the least slack; lower noise_std or penalty.",
                stacklevel=2,
            )
        binding = {
            int(row.rival) for row, price in zip(rows, solution.prices, strict=True) if price
        }
        rivals = tuple(sorted(binding - {POOLED}))
        box = Box(solver.widths(solution), solution.slack, solution.objective, rivals)
        if not refine:
            return box, box
        hard = replace(solver, penalty=math.inf)
        return box, Refinement(subject, hard, self.settings.seed).run(rows)

    def scores(self, boxes: list[Box]) -> Tensor:
        """[examples, features]. The graded map needs no ``boxes``."""
        block, goal = self.subject.block, self.subject.goal
        if self.settings.penalty is None:
            row = scores.mean_row(self.rows, self.plan)
            if self.plan.relinearize:
                row = relinearized(self.subject, self.copies, self.plan, self.delta, row)
            losses = scores.graded_losses(row, self.delta)
        else:
            losses = self.delta - torch.cat([box.widths for box in boxes])
        if not self.settings.signed:
            return scores.score(block, losses)
        if goal.reading.tolerance is not None:
            falling = [row.coefficients * (row.rival == 0)[:, None] for row in self.rows]
            losses = scores.oriented(losses, torch.stack(falling).sum(dim=0))
        signed = scores.signed_score(block, losses)
        if goal.reading.threshold is None:
            return signed
        # Below a threshold, it is lowering the value that supports the class.
        return torch.where(goal.classes[:, None] == 0, -signed, signed)
