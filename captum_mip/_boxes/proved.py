"""A box that is proved: its rows are linear bounds that hold over all of it.

The LP on the rows at the input gives a first box. The rows then change with the box, as
the lines around each activation do, so widths and lines are tuned together through the
bound. The last rows are taken in float64, and the LP trims the box to them. On a small
network, closer rows then let it grow.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes import growing
from captum_mip._boxes.boxes import Cuts, log_volume
from captum_mip._boxes.loop import loop
from captum_mip._boxes.rounding import in_whole_steps
from captum_mip._boxes.tuning import tuned
from captum_mip._region import Region
from captum_mip._rows.bounds.network import Network
from captum_mip._rows.bounds.propagation import Bounds, Slopes, fall_in_box
from captum_mip._rows.rows import coefficients

_MOST_SHRINKS = 60


class Prover:
    """Proves the boxes of examples whose networks share their layers.

    ``region`` is in float64 on the CPU. ``blur`` is what rounding after the margins can cost.
    """

    def __init__(
        self, networks: list[Network], region: Region, blur: float, backend: lp.Solver
    ) -> None:
        self._networks, self._region, self._blur, self._backend = networks, region, blur, backend
        self._slopes: Slopes = {}
        self._exact = Bounds(networks, region.x, torch.float64, self._slopes)
        self._rounds = 0

    @torch.no_grad()
    def run(self) -> tuple[Tensor, Tensor, Tensor]:
        """Widths [examples, 2 groups], which rivals bind, and which examples have a proof."""
        start = self._rows(torch.zeros_like(self._region.caps))
        self._margins = start.limits
        self._is_proved = (start.limits >= 0).all(dim=1)
        caps = self._region.caps * self._is_proved[:, None]
        if self._region.whole is not None:
            widths = self._tuned(replace(start, caps=caps).solve(self._backend))
            widths = in_whole_steps(
                self._region, widths, lambda w: (self._lowest(w) >= 0).all(dim=1)
            )
            return widths, self._lowest(widths) < 0.1 * self._margins, self._is_proved
        cuts, widths = loop(replace(start, caps=caps), lambda c: c.solve(self._backend), self._next)
        widths, room = self._grown(widths, cuts.limits - cuts.loads(widths))
        return widths, (room <= 0.02 * self._margins) & self._margins.isfinite(), self._is_proved

    def at(self, moves: Tensor) -> Tensor:
        """[examples, rivals]: a lower bound of the margins at the single points x + ``moves``."""

        def fall(slopes: Tensor) -> Tensor:
            return -(slopes @ moves[..., None])[..., 0]

        with torch.no_grad():
            slopes, limits = self._exact.margins(-moves, moves, fall)
        return limits - fall(slopes)

    def _lowest(self, widths: Tensor) -> Tensor:
        return _bound(self._exact, self._region, widths)[2] - self._blur

    def _rows(self, widths: Tensor) -> Cuts:
        """Rows that hold for every box within ``widths``."""
        slopes, limits = _bound(self._exact, self._region, widths)[:2]
        return self._cuts(widths, slopes, limits - self._blur)

    def _cuts(self, widths: Tensor, slopes: Tensor, limits: Tensor) -> Cuts:
        rows = coefficients(-slopes.transpose(0, 1), self._region).transpose(0, 1)
        return Cuts(rows, limits.nan_to_num(-1, torch.inf), widths)

    def _grown(self, widths: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
        """A box at least as large, and the ``room`` [examples, rivals] that its rows leave."""
        network, region = self._networks[0], self._region
        size = network.size(region.x.shape[1]) * room.shape[1]
        if not network.layers or size > growing.MOST_VALUES:
            return widths, room
        margins = self._margins.where(self._is_proved[:, None], torch.inf)
        cuts = self._cuts(*growing.cornered(self._exact, region, widths, margins, self._blur, size))
        wider = cuts.solve(self._backend)
        left = cuts.limits - cuts.loads(wider)
        gains = ((cuts.limits > 0).all(dim=1) & (log_volume(wider) > log_volume(widths)))[:, None]
        # Rows from a corner can jump from failing to ample room, so what bound before still does.
        is_whole = (wider == region.caps).all(dim=1, keepdim=True)
        left = left.where(is_whole, left.minimum(room))
        return wider.where(gains, widths), left.where(gains, room)

    def _next(self, cuts: Cuts, widths: Tensor) -> Cuts | None:
        self._rounds += 1
        if self._rounds == 1:
            return self._rows(self._tuned(widths) if self._networks[0].layers else widths)
        # Where the lines' own gap takes most of a margin, trimming costs more than shrinking.
        holds = (cuts.limits >= 0).all(dim=1) & (widths >= 0.89 * cuts.caps).all(dim=1)
        holds |= ~self._is_proved
        if holds.all() or self._rounds > _MOST_SHRINKS:
            self._is_proved &= holds
            return None
        return self._rows(
            widths.where(holds[:, None], cuts.caps * 0.997 ** (self._rounds - 1) ** 2)
        )

    def _tuned(self, widths: Tensor) -> Tensor:
        region = self._region.to(torch.float32)
        bounds = Bounds(self._networks, self._region.x, torch.float32, self._slopes)
        margins = self._margins.float()

        def loads(widths: Tensor) -> Tensor:
            lowest = _bound(bounds, region, widths)[2] - self._blur
            shares = 1 - lowest / margins.nan_to_num(posinf=1)
            return shares.where(margins.isfinite(), 0).nan_to_num(1e9, 1e9)

        widths = tuned(widths.float(), region.caps, loads, self._slopes)
        return widths.double().where(widths < region.caps, self._region.caps)


def _bound(bounds: Bounds, region: Region, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The slopes and limits of :meth:`Bounds.margins`, and the least margins in the box."""
    down, up = region.moves(widths)
    fall = partial(fall_in_box, down, up)
    if region.choices is None:
        slopes, limits = bounds.margins(down, up, fall)
        return slopes, limits, limits - fall(slopes)
    # A category takes the place of the input's own, and only one of each kind does.
    is_choice, chosen = region.choices >= 0, region.chosen[:, None]
    is_own = is_choice & (region.x > 0)

    def against_own(slopes: Tensor) -> Tensor:
        return slopes - slopes.gather(2, chosen.expand_as(slopes)) * is_choice

    def worst_fall(slopes: Tensor) -> Tensor:
        harms = region.largest((-against_own(slopes)).relu() * (up * is_choice)[:, None])
        return fall(slopes * ~is_choice) + (harms * is_own[:, None]).sum(dim=2)

    slopes, limits = bounds.margins(
        down + region.largest(up) * is_own, up, worst_fall, is_box=False
    )
    return against_own(slopes), limits, limits - worst_fall(slopes)
