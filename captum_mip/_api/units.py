"""Notice inputs in mixed units, whose map would be ruled by them."""

import torch
from torch import Tensor

from captum_mip._region import Layout
from captum_mip._warn import warn

# Sizes this far apart hardly occur in standardised data.
_RATIO = 100.0
# Nor do values above this.
_LARGE = 20.0


def warn_of_mixed_units(layout: Layout, x: Tensor, gradient: Tensor) -> None:
    """Warn if the columns of a table, or several inputs, seem to differ in units."""
    sizes, slopes = (_by_column(layout, values.abs().mean(dim=0)) for values in (x, gradient))
    used = (sizes > 0) & (slopes > 0)
    sizes, slopes = sizes[used], slopes[used]
    if len(sizes) < 2:
        return
    largest, steepest = sizes.argmax(), slopes.argmax()
    lower_quartile = sizes.sort().values[len(sizes) // 4]
    stands_out = sizes[largest] > max(_LARGE, _RATIO * float(lower_quartile))
    # A network that undoes the units is steep in the small column and flat in the large.
    size_ratio, slope_ratio = sizes[largest] / sizes[steepest], slopes[steepest] / slopes[largest]
    undone = torch.minimum(size_ratio, slope_ratio) > 10 and size_ratio * slope_ratio > _RATIO**2
    if stands_out or undone:
        warn(
            f"The features range in size from {float(sizes.min()):.3g} to {float(sizes.max()):.3g}"
            ", so their units will rule the map. Give each its unit with scale, such as "
            "scale=X.std(0), or pass scale=1 if they share one."
        )


def _by_column(layout: Layout, values: Tensor) -> Tensor:
    """One value per column of a table, and one for an input of any other shape."""
    parts = zip(values.split(layout.sizes), layout.inputs, strict=True)
    return torch.cat(
        [
            part.view(-1, like.shape[1]).mean(dim=0) if like.dim() == 2 else part.mean()[None]
            for part, like in parts
        ]
    )
