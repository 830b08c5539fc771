"""A box that a search cannot break: search it, cut off what is found, and shrink."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes.attack import Attacker, Effort, Finds
from captum_mip._boxes.boxes import Cuts, log_volume
from captum_mip._boxes.loop import loop
from captum_mip._rows.copies import Copies
from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import coefficients
from captum_mip._rows.slopes import tangent_limit
from captum_mip._rows.tangents import pointwise_tangents


@dataclass(frozen=True)
class Schedule:
    """Rounds of cutting with a quick search, then shrinking until thorough searches fail.

    Attributes:
        rows: The nearest rivals that get a row at the input.
        thorough: Searches in a row, each from the finds of the last.
        again: The search in a box that had to be shrunk.
        outside: The search for a counterexample, in each of the ``enlargements`` of the box.
        outside_from_finds: That search also climbs from the last finds.
        reserve: The share of each rival's margin that a search must leave standing, in case
            another one is longer or luckier.
        shrink: How far below the last find a broken box is cut back. Less saves searches.
    """

    rows: int
    rounds: int
    quick: Effort
    thorough: tuple[Effort, ...]
    again: Effort
    outside: Effort
    enlargements: tuple[float, ...]
    outside_from_finds: bool
    halvings: int
    reserve: float
    shrink: float


# Models up to this cost, in values a pass, are searched from many starts against every rival.
_CHEAP = 2**18
_MOST_RIVALS = 1024
# On a large model any start climbs about as high, and a longer climb always gains more.
_COSTLY = Schedule(
    rows=12,
    rounds=1,
    quick=Effort(2, 0, 5, 0, 1),
    thorough=(Effort(12, 0, 4, 2, 2), Effort(0, 0, 20, 0, 1)),
    again=Effort(0, 0, 10, 0, 1),
    outside=Effort(1, 0, 4, 0, 1),
    enlargements=(3.0, 10.0),
    outside_from_finds=False,
    halvings=0,
    reserve=0.5,
    shrink=0.8,
)
# Shrinking gives up on all width after so many tries.
_MOST_SHRINKS = 50
# Cutting ends once shrinking to this share would do.
_CLOSE = 0.99


def schedule(probe: Probe) -> Schedule:
    """What can be afforded: on a small model, starts cost next to nothing in one batch."""
    cost = probe.model.cost
    if cost > _CHEAP:
        return _COSTLY
    starts = min(512, 2**22 // cost)
    thorough = Effort(_MOST_RIVALS, min(starts, 128 * probe.n_rivals), 50, 16 * starts, 8)
    quick = Effort(64, min(32, starts), 10, starts // 2, 6)
    return Schedule(
        rows=_MOST_RIVALS,
        rounds=16,
        quick=quick,
        thorough=(thorough,),
        again=thorough,
        outside=Effort(8, 0, 8, 16, 1),
        enlargements=(1.5, 3.0, 10.0),
        outside_from_finds=True,
        halvings=7,
        reserve=0.01,
        shrink=0.98,
    )


class Tester:
    """Tests the boxes of a block whose margins are all non-negative at the input."""

    def __init__(self, probe: Probe, backend: lp.Solver, seed: int) -> None:
        self._probe, self._backend, self._seed = probe, backend, seed
        self._schedule = schedule(probe)
        self._nearest = probe.margins.clone()
        self._searches = 0
        # For each example: the best box so far, its volume, and the points that came nearest.
        x = probe.region.x.repeat(self._schedule.quick.keep, 1, 1)
        self._widths = torch.zeros_like(probe.region.caps)
        self._volumes = torch.full_like(x[0, :, 0], -torch.inf)
        self._finds = Finds(
            x, torch.ones_like(x[..., 0]), probe.nearest_rivals(1).T.repeat(len(x), 1)
        )

    def run(self) -> tuple[Tensor, Finds]:
        """The widths [examples, 2 groups], and the points that come nearest to breaking them."""
        everyone = torch.arange(len(self._widths))
        loop((self._first_rows(), everyone), lambda state: state[0].solve(self._backend), self._cut)
        self._shrink(everyone)
        return self._widths, self._finds

    def _first_rows(self) -> Cuts:
        probe, region = self._probe, self._probe.region
        rivals = probe.nearest_rivals(min(self._schedule.rows, probe.n_rivals))
        at_input = Copies(region, torch.zeros_like(region.delta), self._seed)
        rows = [
            coefficients(t.gradient, region)
            for t in pointwise_tangents(probe, at_input, [0], rivals.T)
        ]
        limits = probe.margins.gather(1, rivals) * (1 - 1.3 * self._schedule.reserve)
        return Cuts(torch.stack(rows, dim=1), limits, region.caps)

    def _search(
        self, some: Tensor, widths: Tensor, effort: Effort, number: int, known: Finds | None
    ) -> tuple[Attacker, Finds]:
        """Search the boxes of ``some`` examples. ``number`` picks the random draws."""
        generator = torch.Generator().manual_seed((self._seed + number) % 2**63)
        attacker = Attacker(self._probe.take(some), generator, self._nearest[some])
        corners = attacker.probe.region.corners(widths)
        finds = attacker.search(*corners, effort, known)
        self._nearest[some] = attacker.nearest
        return attacker, finds

    def _remember(self, some: Tensor, finds: Finds) -> None:
        turns = torch.arange(len(self._finds.points)) % len(finds.points)
        for kept, new in zip(vars(self._finds).values(), vars(finds).values(), strict=True):
            kept[:, some] = new[turns]

    def _crossings(self, attacker: Attacker, finds: Finds) -> tuple[Tensor, Tensor]:
        """The share of each box that leaves its finds out, and where the way to each breaks."""
        x, plan = attacker.probe.region.x, self._schedule
        estimate, broken = attacker.crossings(finds, x, plan.reserve, plan.halvings)
        share = estimate.where(finds.shares < plan.reserve, 1).amin(dim=0)
        return share, x.lerp(finds.points, broken[..., None])

    def _cut(self, state: tuple[Cuts, Tensor], widths: Tensor) -> tuple[Cuts, Tensor] | None:
        """Keep the box that promises most once shrunk, and add rows where it breaks."""
        (cuts, some), plan = state, self._schedule
        known = self._finds.take(some) if self._searches else None
        attacker, finds = self._search(some, widths, plan.quick, self._searches, known)
        self._remember(some, finds)
        self._searches += 1
        share, crossings = self._crossings(attacker, finds)
        shrunk = widths * share.where(share == 1, share * plan.shrink)[:, None]
        volumes = log_volume(shrunk)
        better = volumes > self._volumes[some]
        self._widths[some] = shrunk.where(better[:, None], self._widths[some])
        self._volumes[some] = volumes.maximum(self._volumes[some])
        is_open = (share < _CLOSE).cpu()
        if self._searches == plan.rounds or not is_open.any():
            return None
        probe = attacker.probe
        gradients, margins = attacker.slopes(crossings, finds.rivals)
        limits = tangent_limit(probe, crossings, margins, probe.single(finds.rivals), gradients)
        limits = limits.T - 1.3 * plan.reserve * probe.margins.gather(1, finds.rivals.T)
        # A row that would leave no box is left to the shrinking.
        limits = limits.where((limits > 0) & (plan.reserve > finds.shares.T), torch.inf)
        rows = torch.cat(
            [cuts.coefficients, coefficients(gradients, probe.region).transpose(0, 1)], dim=1
        )
        limits = torch.cat([cuts.limits, limits], dim=1)
        return Cuts(rows[is_open], limits[is_open], cuts.caps[is_open]), some[is_open]

    def _shrink(self, some: Tensor) -> None:
        """Scale each box down until the thorough searches fail in it."""
        plan = self._schedule
        for attempt in range(_MOST_SHRINKS):
            finds = self._finds.take(some)
            for stage, effort in enumerate((plan.again,) if attempt else plan.thorough):
                number = plan.rounds + len(plan.thorough) * attempt + stage
                attacker, finds = self._search(some, self._widths[some], effort, number, finds)
            self._remember(some, finds)
            is_broken = (finds.shares[0] < plan.reserve).cpu()
            if not is_broken.any():
                return
            # A box that keeps breaking is cut back by more each time.
            share = self._crossings(attacker, finds)[0] * plan.shrink ** (attempt + 1)
            some = some[is_broken]
            self._widths[some] *= share[is_broken, None]
        self._widths[some] = 0
