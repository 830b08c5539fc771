"""Linear bounds on a network over a box (Zhang et al., 2018), differentiable in the box.

Each layer's arguments are bounded by substituting lines for the activations before it, back
to the input. The free lower slopes of undecided ReLUs are parameters (Xu et al., 2021).
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip._rows.bounds.activations import Lines
from captum_mip._rows.bounds.matrix import Stage
from captum_mip._rows.bounds.network import Network

# Up to this many for an example and a pair of layers, each row has lower slopes of its own.
_OWN_SLOPES = 2**18
# Values in one substitution. Beyond it, a layer's is made in parts and keeps no gradient.
_VALUES_AT_ONCE = 2**24

Slopes = dict[tuple[int, int], Tensor]
# How far linear forms [examples, rows, features] of the move can fall within the box.
Fall = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Known:
    """Of one source: its range, and for a layer its lines and its arguments' rounding."""

    low: Tensor
    high: Tensor
    lines: Lines | None = None
    error: Tensor | None = None


class Bounds:
    """The networks of a block, which share their layers. ``x`` is [examples, features]."""

    def __init__(
        self, networks: Sequence[Network], x: Tensor, dtype: torch.dtype, slopes: Slopes
    ) -> None:
        layers = networks[0].layers
        ends = [1, 1 + x.shape[1], *(layer.first + len(layer.value) for layer in layers)]
        self._activations = [layer.activation for layer in layers]
        self._stages = [Stage.of([layer.value], ends, x, dtype) for layer in layers]
        self._stages.append(Stage.of([each.margins for each in networks], ends, x, dtype))
        self._n_sources = ends[-1]
        self.slopes = slopes
        self._intervals: dict[int, tuple[Tensor, Tensor]] | None = None

    def take(self, examples: Tensor) -> Bounds:
        """The bounds of some ``examples``, which may repeat, for sets of moves that only shrink.

        Each call then narrows the intervals that the last one found.
        """
        own = copy.copy(self)
        own._stages, own.slopes = [stage.take(examples) for stage in self._stages], {}
        earlier = (self._intervals or {}).items()
        own._intervals = {place: (low[examples], high[examples]) for place, (low, high) in earlier}
        return own

    def margins(
        self, down: Tensor, up: Tensor, fall: Fall, is_box: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Slopes [examples, rivals, features] and limits [examples, rivals].

        For every move d between ``-down`` and ``up``, a margin is at least limit + slopes · d.
        Unless ``is_box``, only the moves that ``fall`` covers count.
        """
        known = [_Known(-down, up)]
        for stage, activation in zip(self._stages, self._activations, strict=False):
            error = _error(stage, known)
            low, high = self._remembered(len(known), *_interval(stage, known, error))
            bends = activation.bends(low, high)
            units = bends.any(dim=0).nonzero()[:, 0]
            if len(units) and (set(stage.weights) - {0} or not is_box):
                least, most = self._narrowed(known, error, low, high, units, fall)
                # Only an example's own bends are narrowed, or its box would depend on the batch.
                narrow = least.where(bends, low), most.where(bends, high)
                low, high = self._remembered(len(known), *narrow)
            known.append(_Known(*activation.range(low, high), activation.lines(low, high), error))
        last = self._stages[-1]
        rivals = torch.arange(last.bias.shape[1])
        return self._substituted(known, _error(last, known), rivals, torch.ones(len(rivals)))

    def _remembered(self, place: int, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        if self._intervals is not None:
            least, most = self._intervals.get(place, (low, high))
            low, high = low.maximum(least), high.minimum(most)
            # They cross only where no move is left, and any interval will then do.
            low, high = self._intervals[place] = low.minimum(high), high
        return low, high

    def _narrowed(
        self,
        known: list[_Known],
        error: Tensor,
        low: Tensor,
        high: Tensor,
        units: Tensor,
        fall: Fall,
    ) -> tuple[Tensor, Tensor]:
        """The next layer's interval, with that of ``units`` found by substitution."""
        parts = units.split(max(1, _VALUES_AT_ONCE // (2 * len(low) * self._n_sources)))
        found = []
        with torch.set_grad_enabled(torch.is_grad_enabled() and len(parts) == 1):
            for some in parts:
                signs = torch.tensor([1, -1]).repeat_interleave(len(some))
                slopes, limits = self._substituted(known, error, some.repeat(2), signs)
                found.append(((limits - fall(slopes)) * signs).unflatten(1, (2, -1)))
        least, most = torch.cat(found, dim=2).unbind(dim=1)
        if len(parts) > 1 and torch.is_grad_enabled():
            # The narrow interval is taken to grow as the wide one does.
            width = (high - low)[:, units].clamp_min(torch.finfo(low.dtype).tiny)
            growth = (width / width.detach() - 1) * (most - least) / 2
            least, most = least - growth, most + growth
        return (
            low.index_copy(1, units, least.maximum(low[:, units])),
            high.index_copy(1, units, most.minimum(high[:, units])),
        )

    def _substituted(
        self, known: list[_Known], error: Tensor, units: Tensor, signs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Lower bounds, linear in the move, of ``signs`` times the next stage's ``units``."""
        place = len(known) - 1
        stage, signs = self._stages[place], signs.to(error.dtype)
        limits = stage.bias[:, units] * signs - error[:, units]
        rows = {source: m.pick(units) * signs[:, None] for source, m in stage.weights.items()}
        for source in range(place, 0, -1):
            if source not in rows:
                continue
            row, lines, blur = rows.pop(source), known[source].lines, known[source].error
            assert lines is not None and blur is not None
            rising, falling = row.clamp_min(0), row.clamp_max(0)
            lower = self._lower_slopes(place, source, lines, units, signs)
            row = rising * lower + falling * lines.high_slope[:, None]
            earlier = self._stages[source - 1]
            limits = limits + _dot(rising, lines.low_offset) + _dot(falling, lines.high_offset)
            limits = limits + _dot(row, earlier.bias) - _dot(row.detach().abs(), blur)
            for before, matrix in earlier.weights.items():
                pulled = matrix.pull(row)
                rows[before] = rows[before] + pulled if before in rows else pulled
        move = known[0].low
        slopes = rows.get(0, move.new_zeros(1, 1, 1))
        return slopes.expand(*limits.shape, move.shape[1]), limits

    def _lower_slopes(
        self, place: int, source: int, lines: Lines, units: Tensor, signs: Tensor
    ) -> Tensor:
        """[examples, rows or 1, the source's units]."""
        plain, count = lines.low_slope[:, None], self._stages[place].bias.shape[1]
        n_rows = count if place == len(self._activations) else 2 * count
        if lines.is_open is None or n_rows * plain.shape[2] > _OWN_SLOPES:
            return plain
        if (place, source) not in self.slopes:
            if not torch.is_grad_enabled():
                return plain
            self.slopes[place, source] = plain.detach().repeat(1, n_rows, 1).requires_grad_()
        own = self.slopes[place, source]
        if torch.is_grad_enabled():
            # A ReLU that opens starts from the slope that it had, or the bound would jump.
            own.data = own.data.where(lines.is_open[:, None], plain)
        own = own if len(units) == n_rows else own[:, units + count * (signs < 0)]
        return own.to(plain.dtype).where(lines.is_open[:, None], plain)


def fall_in_box(down: Tensor, up: Tensor, forms: Tensor) -> Tensor:
    """The ``Fall`` for moves between ``-down`` and ``up``, which are [examples, features]."""
    return _dot(forms.abs(), (up + down) / 2) - _dot(forms, (up - down) / 2)


def _dot(rows: Tensor, vectors: Tensor) -> Tensor:
    return (rows @ vectors[..., None])[..., 0]


@torch.no_grad()
def _error(stage: Stage, known: list[_Known]) -> Tensor:
    """[examples, units]: the most that the model's rounding can change the stage's value."""
    sizes = {
        source: known[source].low.abs().maximum(known[source].high.abs()) for source in stage.errors
    }
    return sum((m.push(sizes[source]) for source, m in stage.errors.items()), stage.blur)


def _interval(stage: Stage, known: list[_Known], error: Tensor) -> tuple[Tensor, Tensor]:
    middle, half = stage.bias, error
    for source, matrix in stage.weights.items():
        low, high = known[source].low, known[source].high
        middle, half = (
            middle + matrix.push((low + high) / 2),
            half + matrix.size.push((high - low) / 2),
        )
    return middle - half, middle + half
