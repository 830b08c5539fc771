"""The box of largest volume under some rows, as an LP with a concave piecewise-linear gain."""

import numpy as np

from captum_mip._lp.problem import Array, Backend, Program

# The corners of each width's gain, the logarithm, as multiples of an estimate of the width.
_CORNERS = np.array([0.0, 0.5, 0.9, 1.0, 1.03, 1.2])
# The first piece stands for all widths down to zero, where the logarithm has no end.
_GAINS = np.append(20.0, np.diff(np.log(_CORNERS[1:])) / np.diff(_CORNERS[1:]))
# Updates of the estimate. The LP corrects what they leave.
_ROUNDS = 60
# Beyond this many widths, those that the same row prices most keep their proportions.
_PLAIN_WIDTHS = 160


def largest_volume(rows: Array, limits: Array, caps: Array, backend: Backend) -> Array:
    """Maximise Σ log y subject to ``rows @ y <= limits`` and ``0 <= y <= caps``.

    ``rows`` is non-negative. A width is zero only where its cap is, or a row without room
    holds it.
    """
    tight = limits <= 0
    widths = np.where((rows[tight] > 0).any(axis=0), 0.0, caps)
    loads = rows[~tight] * widths / limits[~tight, None]
    loads = loads[loads.sum(axis=1) > 1]
    if not len(loads):
        return widths
    held = loads.any(axis=0)
    widths[held] *= _shares(loads[:, held], backend)
    return widths


def _shares(loads: Array, backend: Backend) -> Array:
    """The same problem with limits and caps of one."""
    prices = np.full(len(loads), loads.shape[1] / len(loads))
    for _ in range(_ROUNDS):
        # At the optimum each width is one over its price, and rows with a price bind.
        estimate = 1 / np.maximum(prices @ loads, 1)
        prices = np.maximum(prices * (loads @ estimate) ** 1.5, 1e-9)
    labels = np.arange(len(estimate))
    if len(estimate) > _PLAIN_WIDTHS:
        keys = 2 * (prices[:, None] * loads).argmax(axis=0) + (estimate * _CORNERS[-1] > 1)
        labels = np.unique(keys, return_inverse=True)[1]
    near = loads[loads @ estimate * _CORNERS[-1] > 1] * estimate
    if not len(near):
        return estimate
    merged, widest = (
        np.stack([np.bincount(labels, row) for row in near]),
        np.zeros(labels.max() + 1),
    )
    np.maximum.at(widest, labels, estimate)
    lengths = np.diff(np.minimum(_CORNERS[:, None], 1 / widest), axis=0)
    gains = np.outer(_GAINS, np.bincount(labels)).ravel().astype(np.float64)
    program = Program(gains, np.tile(merged, len(_GAINS)), np.ones(len(near)), lengths.ravel())
    shares = estimate * backend(program).values.reshape(lengths.shape).sum(axis=0)[labels]
    return shares.clip(0, 1) / max(1, (loads @ shares).max())
