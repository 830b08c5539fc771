"""A box for a model without gradients: peeled where samples break it, until a fresh one holds.

No search can promise every point of such a box, so the promise is about their share.
"""

import itertools
import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from captum_mip._boxes.alone import is_broken
from captum_mip._boxes.branching import Brancher
from captum_mip._boxes.peeling import LOOSE, Peeler, Sample, first_holding
from captum_mip._region.points import drawn, moved, needed
from captum_mip._rows.probe import Probe

# At most this share of a box's points break the condition, but for this chance.
_SHARE, _RISK = 0.001, 0.01
# Points that guide a round of peeling.
_POINTS = 1500
# With each round, more of the points that nearly broke are peeled as well: one for so many
# sides, up to a limit. A wide table then ends sooner, with a slightly smaller box.
_SIDES_PER_NEAR, _MOST_NEAR = 14, 4
# A box with at most so many cut sides has each tried again, at so many points: later cuts may
# have made an early one needless. Among more sides that gains too little for its cost.
_FEW_SIDES, _POINTS_PER_SIDE = 14, 80
# Peeling is greedy, and its first cuts decide much. So a frame's row with at most so many sides
# starts from the best box that its samples allow, which may take so many of them.
_NARROW, _SEARCHES = 24, 30
# In that search, what a whole side counts beside the reference's values.
_SIDE_WORTH = 0.01
# After so many rounds the whole box shrinks as well, by more each time.
_PATIENCE = 14
_VALUES_AT_ONCE = 2**22


# It yields points, [points, 1, features], and is sent their margins.
type Asking[T] = Generator[Tensor, Tensor, T]


@dataclass(frozen=True)
class Sampled:
    """An example's box, and all that is kept of its samples.

    Attributes:
        widths: [2 groups].
        counterexample: [1, features], the last one met, of the class ``rival``.
    """

    widths: Tensor
    counterexample: Tensor
    rival: int


def sample_boxes(probe: Probe, uncut: Tensor, seed: int) -> list[Sampled]:
    """A box for each example, within the widths ``uncut``.

    The examples share their calls, each of which may cost as much as its points do.
    """
    # Peeling reads single numbers all the time, so it stays on the CPU.
    region = probe.region.to(uncut.dtype)
    near = replace(probe, region=region, margins=probe.margins.cpu())
    found: dict[int, Sampled] = {}

    def run(index: int, widths: Tensor) -> Asking[None]:
        found[index] = yield from _Sampler(near.take(slice(index, index + 1)), seed).run(widths)

    runs = list(itertools.starmap(run, enumerate(uncut.cpu())))
    waiting = enumerate(map(next, runs))
    most = max(1, _VALUES_AT_ONCE // (4 * _POINTS * probe.region.x.shape[1]))
    asked = dict(itertools.islice(waiting, most))
    while asked:
        some = sorted(asked)
        margins = _margins(probe, torch.tensor(some), [asked.pop(index) for index in some])
        for index, own in zip(some, margins, strict=True):
            with suppress(StopIteration):
                asked[index] = runs[index].send(own)
        asked.update(itertools.islice(waiting, most - len(asked)))
    return [found[index] for index in range(len(runs))]


@torch.no_grad()
def _margins(probe: Probe, owners: Tensor, points: list[Tensor]) -> list[Tensor]:
    """From the points [count, 1, features] of each of the ``owners`` to margins, on the CPU."""
    counts, model = [len(own) for own in points], probe.model
    if not model.splittable:  # A call holds one point for each example.
        padded = torch.cat([own[torch.arange(max(counts)) % len(own)] for own in points], dim=1)
        found = probe.take(owners).margins_at(padded.to(probe.region.x)).cpu().split(1, dim=1)
        return [own[:count] for own, count in zip(found, counts, strict=True)]
    flat = torch.cat(points).to(probe.region.x).transpose(0, 1)
    near = probe.region.examples[owners].repeat_interleave(torch.tensor(counts))
    size = model.points_per_pass
    passes = map(
        partial(model.map, probe.function), flat.split(size, 1), near.split(size), strict=True
    )
    return list(torch.cat(list(passes), dim=1).cpu().transpose(0, 1).split(counts))


class _Sampler:
    """Samples the box of one example."""

    def __init__(self, probe: Probe, seed: int) -> None:
        self._probe, self._region, self._risk = probe, probe.region, _RISK
        self._generator = torch.Generator().manual_seed(seed % 2**63)
        self._peel = Peeler(probe.region)
        self._met, self._rival = probe.region.x * torch.nan, -1

    def run(self, uncut: Tensor) -> Asking[Sampled]:
        sample = yield from self._draw(uncut, _POINTS)
        is_narrow = self._region.choices is not None and uncut.count_nonzero() <= _NARROW
        if is_narrow:
            sample = yield from self._searched(sample)
        if is_narrow and not sample.broken.any():
            widths = yield from self._widened(sample, uncut)
        else:
            widths = yield from self._peeled(sample, uncut)
        if (needed(self._region, self._met[None])[0] <= widths).all():
            return Sampled(widths, self._region.x * torch.nan, -1)
        # A view would keep the whole sample in memory.
        return Sampled(widths, self._met.clone(), self._rival)

    def _searched(self, sample: Sample) -> Asking[Sample]:
        """The trial that the best box passed, or a broken sample if the search gave up."""
        uncut, sides = sample.widths, sample.widths.nonzero()[:, 0]
        cuts, covers = (each[sides] for each in self._peel.cuts(uncut))
        branch = Brancher((covers + _SIDE_WORTH * cuts / uncut[sides, None]).numpy())
        for turn in itertools.count():
            if not sample.broken.any():
                sample = yield from self._trial(sample.widths)
            if not sample.broken.any() or turn == _SEARCHES:
                break
            needs = needed(self._region, sample.points[sample.broken])[:, 0].T[sides]
            if (levels := branch(first_holding(cuts, needs).T.numpy())) is None:
                break
            best = cuts[range(len(cuts)), levels.tolist()]
            sample = yield from self._draw(uncut.index_copy(0, sides, best), _POINTS)
        return sample

    def _widened(self, passed: Sample, uncut: Tensor) -> Asking[Tensor]:
        """A box that has passed, with its sides moved on between the search's coarse levels."""
        widths = yield from self._regrown(passed, passed.widths, uncut)
        while not torch.equal(widths, passed.widths):
            sample = yield from self._trial(widths)
            if not sample.broken.any():
                break
            needs = needed(self._region, sample.points[sample.broken])[:, 0]
            is_beyond = needs > passed.widths * LOOSE
            if not is_beyond.any():
                return passed.widths
            widths = widths.where(~is_beyond.any(dim=0), passed.widths)
        return widths

    def _peeled(self, sample: Sample, uncut: Tensor) -> Asking[Tensor]:
        may_regrow = True
        for turn in itertools.count():
            widths = self._cut(sample, turn)
            if not widths.any():
                break
            is_near = int(sample.broken.sum()) <= 1
            if is_near and may_regrow:
                wider, may_regrow = (yield from self._regrown(sample, widths, uncut)), False
                widths, is_near = wider, torch.equal(wider, widths)
            sample = yield from self._trial(widths) if is_near else self._draw(widths, _POINTS)
            if is_near and not sample.broken.any():
                break
        return widths

    def _trial(self, widths: Tensor) -> Asking[Sample]:
        """Enough points for the promise, if none of them breaks."""
        # Each trial gets half of the risk that is left, so that trying again cannot add to it.
        self._risk /= 2
        return self._draw(widths, math.ceil(math.log(self._risk) / math.log1p(-_SHARE)))

    def _draw(self, widths: Tensor, count: int) -> Asking[Sample]:
        """Fresh points, evenly in each feature. Large ones end with the first run that breaks."""
        region = self._region
        for run in torch.arange(count).split(max(64, _VALUES_AT_ONCE // region.x.numel())):
            shares = self._shares(len(run), 1, region.x.shape[1])
            sample = yield from self._judged(widths, drawn(region, widths[None], shares))
            if sample.broken.any():
                break
        return sample

    def _shares(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator).to(self._region.x)

    def _judged(self, widths: Tensor, points: Tensor) -> Asking[Sample]:
        margins = yield points
        broken, (lowest, rivals) = is_broken(self._probe, margins)[:, 0], margins[:, 0].min(dim=1)
        worst = int(lowest.argmin())
        if lowest[worst] < 0:
            self._met, self._rival = points[worst], int(rivals[worst])
        return Sample(widths, points, lowest, broken)

    def _cut(self, sample: Sample, turn: int) -> Tensor:
        if not sample.broken.any():
            return sample.widths
        n_near = min(int(sample.widths.count_nonzero()) // _SIDES_PER_NEAR, _MOST_NEAR)
        widths = self._peel(sample, n_near * turn)
        # Among many features to a group, every point lies near every side, and peeling is blind.
        late = turn - (_PATIENCE if self._region.groups.ids is None else 0)
        return self._region.whole_steps(widths[None] * 0.8 ** max(0, late))[0]

    def _regrown(self, last: Sample, widths: Tensor, uncut: Tensor) -> Asking[Tensor]:
        """Each side as far as the box's points, above all the riskiest, can be moved along it."""
        region, sides = self._region, (widths < uncut).nonzero()[:, 0]
        if not 0 < len(sides) <= _FEW_SIDES or region.groups.ids is not None:
            return widths
        pool = last.points[last.margins.argsort()]
        pool = pool[(needed(region, pool)[:, 0] <= widths * LOOSE).all(dim=1)]
        if not len(pool):
            return widths
        ways, picks = self._shares(2, len(sides) * _POINTS_PER_SIDE, 1, 1)
        is_own = one_hot(sides, len(widths)).repeat_interleave(_POINTS_PER_SIDE, dim=0)[:, None]
        ends = (widths.lerp(uncut, ways**1.5) + region.steps).minimum(uncut)
        ends = region.whole_steps(ends * is_own)
        new = moved(region, ends)
        is_moved = new != region.x
        if region.choices is not None:
            is_moved = region.largest(is_moved.to(new)) > 0
        points = new.where(is_moved, pool[(picks.flatten() ** 3 * len(pool)).long()])
        broken = (yield from self._judged(widths, points)).broken.view(len(sides), -1)
        ends = ends.sum(dim=2).view_as(broken)
        is_safe = ends < ends.where(broken, torch.inf).amin(dim=1, keepdim=True)
        reach = (ends * is_safe).amax(dim=1).where(broken.any(dim=1), uncut[sides])
        return widths.index_copy(0, sides, reach).maximum(widths)
