"""A step's LP: which rows bind, and from that, which groups come free."""

import math

import numpy as np
import torch
from torch import Tensor

from captum_mip import _lp as lp

# A step's LP sees at most this many columns, evenly spaced by price: it needs only the duals.
_MOST_COLUMNS = 600


def freedom(prices: Tensor, shares: Tensor, softness: float) -> Tensor:
    """[examples, columns]: near 1 for the cheapest ``shares`` [examples, 1] of the columns.

    With a single row, whose coefficients are the ``prices``, this is the LP's solution with a
    soft edge: the cheapest columns are free, and the others held. Columns that cost nothing
    are not counted.
    """
    ordered, last = prices.sort(dim=1).values, prices.shape[1] - 1
    idle = (prices == 0).sum(dim=1, keepdim=True)
    around = shares + shares.new_tensor([-softness, 0, softness])
    places = (idle + around.clamp(0, 1) * (last - idle)).clamp_max(last)
    below, above = (ordered.gather(1, each.long()) for each in (places, places.ceil()))
    low, level, high = below.lerp(above, places.frac()).split(1, dim=1)
    steps = (level - prices) / torch.where(prices < level, level - low, high - level)
    return (1.25 * steps).nan_to_num().sigmoid()


def binding(rows: Tensor, limits: Tensor, backend: lp.Solver) -> Tensor:
    """[rows, examples]: the duals of each example's LP, scaled to a sum of one or else zero.

    ``rows`` has shape [rows, examples, columns], and ``limits`` [rows, examples].
    """
    found = []
    for problem in (
        torch.cat([rows, limits[..., None]], dim=2).transpose(0, 1).cpu().double().numpy()
    ):
        matrix, step = problem[:, :-1], math.ceil((problem.shape[1] - 1) / _MOST_COLUMNS)
        if step > 1:
            matrix = step * matrix[:, np.argsort(matrix.sum(axis=0))[step // 2 :: step]]
        duals = lp.solve(lp.Problem(matrix, problem[:, -1], 1.0, math.inf), backend).prices
        found.append(duals / (duals.sum() or 1.0))
    return torch.from_numpy(np.stack(found, axis=1)).to(rows.dtype).to(rows.device)
