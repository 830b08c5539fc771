"""A step's LP: which rows bind, and from that, which groups come free."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_mip import _lp as lp

# A step's LP needs only its duals, so beyond this many, columns of about one price move as one.
_MOST_COLUMNS = 64


def freedom(prices: Tensor, shares: Tensor, softness: float) -> Tensor:
    """[examples, columns]: near 1 for the cheapest ``shares`` [examples, 1] of the columns.

    With a single row, whose coefficients are the ``prices``, this is the LP's solution with a
    soft edge: the cheapest columns are free, and the others held. Columns that cost nothing
    are not counted.
    """
    # NumPy sorts in a tenth of the time that torch takes on a CPU.
    ordered = torch.from_numpy(np.sort(prices.cpu().numpy())).to(prices.device)
    last = prices.shape[1] - 1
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
    both = torch.cat([rows, limits[..., None]], dim=2).transpose(0, 1).cpu().double().numpy()
    duals = lp.dual_shares(_bundled(both[..., :-1]), both[..., -1], backend)
    return torch.from_numpy(duals.T).to(rows.dtype).to(rows.device)


def _bundled(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """[examples, rows, bundles]: equal shares of the columns that cost anything, by their cost.

    Columns that cost nothing, such as a batch's padding, leave the bundles as they are.
    """
    count, costs = rows.shape[2], rows.sum(axis=1, keepdims=True)
    if count <= _MOST_COLUMNS:
        return rows
    size = np.maximum(np.count_nonzero(costs, axis=2, keepdims=True) / _MOST_COLUMNS, 1)
    edges = count - size * np.arange(_MOST_COLUMNS, -1, -1)
    ordered = np.take_along_axis(rows, costs.argsort(axis=2), axis=2)
    # A column that an edge cuts goes to both bundles in part.
    cut = edges.astype(np.intp).clip(max=count - 1)
    sums, own = (np.take_along_axis(each, cut, axis=2) for each in (ordered.cumsum(2), ordered))
    return np.diff(sums - (cut + 1 - edges) * own, axis=2)
