"""The paper's score: what one box denies each group."""

from collections.abc import Sequence

import torch
from torch import Tensor

from captum_mip._rows.probe import Probe
from captum_mip._rows.rows import Row


def paper_scores(probe: Probe, widths: Tensor, rows: Sequence[Row], signed: bool) -> Tensor:
    """[examples, features] from (u, v): the paper's 2δ − (u + v), or else v − u."""
    down, up = (probe.region.delta - widths).chunk(2, dim=1)
    if not signed:
        return probe.region.spread_scores(down + up)
    signs = probe.function.condition.signs(probe.margins)
    live = probe.margins.isfinite()
    rising, falling = ((live & (signs == sign)).any(dim=1, keepdim=True) for sign in (1, -1))
    # Where rivals hold a feature on both sides alike, v − u says nothing. The loss is then
    # shared out as the rows do whose margins rise with the value.
    total = torch.stack([row.coefficients * (signs[row.rival] > 0)[:, None] for row in rows])
    lower, higher = total.sum(dim=0).chunk(2, dim=1)
    shared = (down + up) * ((lower - higher) / (lower + higher)).nan_to_num()
    one_sided = torch.where(rising, down - up, up - down)
    return probe.region.spread_scores(torch.where(rising & falling, shared, one_sided))
