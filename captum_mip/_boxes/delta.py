"""The default δ of a box that holds."""

import torch
from torch import Tensor

from captum_mip._region.sizes import value_range
from captum_mip._rows.copies import Copies
from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import default_delta
from captum_mip._rows.tangents import pointwise_tangents


def holding_delta(probe: Probe) -> Tensor:
    """[examples, 1]: as for the linearised box, but not inflated by a saturated model."""
    region, span = probe.region, value_range(probe.region)
    delta = _from_gradient(probe, span) if probe.model.gradients else span
    if region.low is not None and region.high is not None:
        room = (region.x - region.low).maximum(region.high - region.x)
        room = (room / region.unit).nan_to_num(0, 0).where(room.isfinite(), torch.inf)
        widest = room.amax(dim=1, keepdim=True)
        delta = delta.minimum(widest.where(widest > 0, delta))
    return delta.clamp_max(probe.model.layout.largest / 4)


def _from_gradient(probe: Probe, span: Tensor) -> Tensor:
    region = probe.region
    at_input = Copies(region, torch.zeros_like(span), 0)
    # Rivals on opposite sides would cancel in a pooled gradient.
    (tangent,) = pointwise_tangents(probe, at_input, [0], probe.nearest_rivals(1).T)
    delta = default_delta([tangent], region)
    if (delta > span).any():
        # Beyond the example's range, only a change on the real model justifies a size.
        sizes = (span * 4.0 ** torch.arange(8).to(span)[:, None, None]).minimum(delta)
        sizes = sizes.clamp_max(probe.model.layout.largest / 8)
        points = region.clamp(region.x + sizes * region.scaled(tangent.gradient.sign()))
        breaks = probe.margins_at(points).amin(dim=2, keepdim=True) < 0
        least = sizes.where(breaks, torch.inf).amin(dim=0)
        delta = delta.minimum(span.where(least.isinf(), 3 * least))
    return delta
