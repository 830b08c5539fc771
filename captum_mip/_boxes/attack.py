"""A search on the real model for points in a box that break the condition.

Points have shape [starts, examples, features], and corners [examples, features].
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._rows.probe import Probe
from captum_mip._rows.slopes import NEAR, Graph, check_gradient

# Without momentum, a climb on a deep network zigzags across the ReLUs' kinks and stalls.
_MOMENTUM = 0.7
# Values in the plain points that are held at once.
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Effort:
    """How hard one search tries.

    Attributes:
        rivals: So many of the nearest each get a climb from the input.
        starts: Climbs in all, if that is more. The others start at random points and corners.
        steps: Of each climb.
        plain: Points that are only evaluated. They find what has no gradient to lead there.
        keep: The worst finds that are returned.
    """

    rivals: int
    starts: int
    steps: int
    plain: int
    keep: int


@dataclass(frozen=True)
class Finds:
    """Points, each with its ``rival`` and the ``share`` of that rival's margin that is left."""

    points: Tensor
    shares: Tensor
    rivals: Tensor

    def take(self, index: Tensor) -> Finds:
        """Those of some examples."""
        return Finds(self.points[:, index], self.shares[:, index], self.rivals[:, index])

    def __add__(self, other: Finds | None) -> Finds:
        if other is None:
            return self
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Finds(*(torch.cat(pair) for pair in pairs))

    def worst(self, count: int) -> Finds:
        """Up to ``count`` for each example, worst first. Starts that met count once."""
        shares, order = self.shares.sort(dim=0, stable=True)
        repeats = (shares.diff(dim=0, prepend=shares[:1] - 1).abs() < 1e-6).to(torch.uint8)
        order = order.gather(0, repeats.argsort(dim=0, stable=True)[:count])
        return Finds(
            *(
                t.take_along_dim(order[..., None] if t.dim() > 2 else order, 0)
                for t in vars(self).values()
            )
        )


class Attacker:
    """Searches boxes around a block's examples, with the same random draws for each."""

    def __init__(
        self, probe: Probe, generator: torch.Generator, nearest: Tensor | None = None
    ) -> None:
        """``nearest`` is [examples, rivals]: the lowest margins that have been seen."""
        self.probe, self._generator = probe, generator
        self.nearest = probe.margins.clone() if nearest is None else nearest
        # At a tie there is no margin to take a share of, and any loss counts in full.
        self._units = probe.margins.nan_to_num(posinf=1).clamp_min(
            torch.finfo(probe.margins.dtype).tiny ** 0.5
        )

    def search(self, lower: Tensor, upper: Tensor, effort: Effort, known: Finds | None) -> Finds:
        """The worst points that plain trials and climbs find, also from ``known`` finds."""
        x, n_rivals = self.probe.region.x, min(effort.rivals, self.probe.n_rivals)
        for points in self._plain(lower, upper, effort.plain):
            known = (self.judge(points) + known).worst(effort.keep)
        rivals = self.nearest.topk(n_rivals, largest=False).indices.T
        rivals = rivals[torch.arange(max(effort.starts, n_rivals)) % max(n_rivals, 1)]
        shares = torch.rand(len(rivals), 1, x.shape[1], generator=self._generator).to(x)
        shares[len(shares) // 2 :].round_()
        points = lower.lerp(upper, shares)
        points[:n_rivals] = x
        # Long first steps all end in the same few optima, so half of the starts take short ones.
        is_short = torch.arange(len(points)) // max(n_rivals, 1) % 2 == 1
        strides = torch.where(is_short, 0.15, 1.0).to(x)
        if known is not None:
            points = torch.cat([points, known.points.clamp(lower, upper)])
            rivals = torch.cat([rivals, known.rivals])
            strides = torch.cat([strides, strides.new_full([len(known.points)], 0.25)])
        return self._climb(
            points, rivals, strides[:, None, None], lower, upper, effort.steps
        ).worst(effort.keep)

    def _plain(self, lower: Tensor, upper: Tensor, count: int) -> Iterator[Tensor]:
        """The two ends of the diagonal, points along it, corners, and even draws."""
        size, width = max(2, _VALUES_AT_ONCE // lower.numel()), lower.shape[1]
        # Drawn in runs of one length, so that a batch sees what each example would alone.
        run = max(2, min(count, _VALUES_AT_ONCE // 16 // width))
        for start in range(0, count, run):
            shares = torch.rand(run, 1, width, generator=self._generator)
            leaning = torch.linspace(0, 1, len(shares[::4]))[:, None, None]
            shares[::4] = (shares[::4] < leaning).float()
            shares[2::16] = torch.rand(len(shares[2::16]), 1, 1, generator=self._generator)
            if not start:
                shares[0], shares[1] = 0, 1
            for some in shares.split(size):
                yield lower.lerp(upper, some.to(lower)).clamp(lower, upper)

    def _climb(
        self,
        points: Tensor,
        rivals: Tensor,
        strides: Tensor,
        lower: Tensor,
        upper: Tensor,
        steps: int,
    ) -> Finds:
        best = Finds(points, torch.full_like(points[..., 0], torch.inf), rivals)
        velocity = torch.zeros_like(points)
        for step in range(steps):
            gradients, margins = self.slopes(points, rivals)
            found = self._judged(points, margins, rivals)
            better = found.shares < best.shares
            best = Finds(
                points.where(better[..., None], best.points),
                found.shares.where(better, best.shares),
                found.rivals.where(better, best.rivals),
            )
            # Long steps first, to cross the box; short ones last, to settle on a ridge.
            length = (upper - lower) * strides * 0.02 ** (step / max(steps, 12))
            velocity = _MOMENTUM * velocity + gradients
            points = (points + length * velocity.sign()).clamp(lower, upper)
        return best

    def slopes(self, points: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
        """At each point: how fast its own rival's margin falls, and all margins."""
        probe, parts = self.probe, []
        size = probe.model.copies_per_pass(points.shape[1])
        for some, own in zip(points.split(size), rivals.split(size), strict=True):
            graph = Graph(probe, some, is_checked=False)
            parts.append((graph.gradient(probe.single(own)), graph.margins))
            del graph  # Free its activations before the next pass.
        gradients, margins = map(torch.cat, zip(*parts, strict=True))
        probe.check(margins, NEAR)
        check_gradient(probe, gradients)
        return gradients, margins

    def judge(self, points: Tensor) -> Finds:
        """Each point with the rival that has lost the largest share of its margin there."""
        margins = self.probe.margins_at(points)
        self.probe.check(margins, " at a point in the box (see delta, bounds)")
        return self._judged(points, margins, None)

    def _judged(self, points: Tensor, margins: Tensor, aims: Tensor | None) -> Finds:
        """Any rival that overtakes counts, not only the one that was aimed at."""
        self.nearest = self.nearest.minimum(margins.amin(dim=0))
        shares = 1 + (margins - self.probe.margins).nan_to_num(torch.inf) / self._units
        lowest, rivals = shares.min(dim=2)
        if aims is not None:
            rivals = aims.where(lowest > 0, rivals)
        return Finds(points, shares.gather(2, rivals[..., None])[..., 0], rivals)

    def crossings(
        self, finds: Finds, start: Tensor, level: Tensor | float, halvings: int
    ) -> tuple[Tensor, Tensor]:
        """[starts, examples]: how far from ``start`` to each find the share falls to ``level``.

        The first is an estimate, and at the second it has fallen.
        """
        safe, broken = torch.zeros_like(finds.shares), torch.ones_like(finds.shares)
        above, below = torch.ones_like(safe), finds.shares
        for _ in range(halvings):
            middle = (safe + broken) / 2
            shares = self.judge(start.lerp(finds.points, middle[..., None])).shares
            holds = shares >= level
            safe, above = middle.where(holds, safe), shares.where(holds, above)
            broken, below = broken.where(holds, middle), below.where(holds, shares)
        between = ((above - level) / (above - below)).nan_to_num(1).clamp(0.01, 1)
        return safe.lerp(broken, between), broken
