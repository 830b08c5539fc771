"""Where the path's points go, and which rows their gradients give.

A course has columns, which an LP frees between 0 and 1. ``kinds`` says how many different
rows its points take turns to make.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from captum_mip._boxes.plan import Settings
from captum_mip._region import Region

# The points of a step are held at once, so a very wide example gets fewer.
_VALUES_PER_STEP = 2**25


def pace(region: Region, gradients: bool) -> tuple[int, int]:
    """The points of a path by default, and those of each step.

    Small steps follow the edge closely, which pays on images and signals. Large ones make good
    use of a pass, which counts on a table, and on a sentence, whose weights outsize its values.
    """
    if not gradients:
        return 8, 2
    if region.is_table:
        return 16, 8
    is_image = any(len(shape) > 2 for shape in region.shapes)
    return (14, 2) if is_image or region.baselines is None else (8, 4)


class Course(ABC):
    """Tensors are [points, examples, ...] unless said otherwise."""

    kinds = 1
    # How much of its difference from the mean of the rows a row keeps.
    distinct: Tensor | float = 1.0
    # Groups within this share of the box's edge, by rank, are partly free. A sharp edge would
    # make the map jump with the input.
    softness = 0.1
    is_rough = False
    # Its signed scores are slopes, and not support against a baseline.
    gives_slopes = False

    def __init__(self, region: Region, settings: Settings, gradients: bool) -> None:
        self.region, self._settings, self._gradients = region, settings, gradients
        self._rng = np.random.default_rng(settings.seed)

    def per_step(self, n_points: int) -> int:
        """How many of a path's points are taken at one box."""
        held = max(2, _VALUES_PER_STEP // self.region.x.shape[1])
        return min(pace(self.region, self._gradients)[1], held, max(4, -(-n_points // 2)), n_points)

    @abstractmethod
    def points(self, numbers: range, free: Tensor | None) -> tuple[Tensor, Tensor]:
        """The points, and each feature's whole move. ``free`` is the box: [examples, columns]."""

    @abstractmethod
    def others(self, points: Tensor, moves: Tensor, numbers: range) -> Tensor:
        """Where a difference takes each group from its point."""

    def trusted(self, gradients: Tensor, moves: Tensor, margins: Tensor, weights: Tensor) -> Tensor:
        """A step's gradients, given its margins and the ``weights`` that pooled them."""
        return gradients

    @abstractmethod
    def rows(self, gradients: Tensor, moves: Tensor, numbers: range) -> tuple[Tensor, Tensor]:
        """What freeing each column costs the margin, and the signed score of each group."""

    def costs(self, rows: Tensor) -> Tensor:
        """Rows as the LP takes them: non-negative."""
        return rows

    @abstractmethod
    def scores(self, prices: Tensor, signed: bool) -> Tensor:
        """[examples, features] from the columns' prices, or from the groups' signed scores."""

    def _spaced(self, numbers: range) -> Tensor:
        """[points, 1, 1]: numbers spread evenly over [0, 1], for each half of the rivals."""
        if not self._settings.n_samples:
            return self.region.x.new_zeros(1, 1, 1)
        pairs, first = -(-len(numbers) // 2), 0.25 + self._rng.uniform(-0.05, 0.05)
        spaced = [(first + index / 2) / pairs for index in range(len(numbers))]
        return self.region.x.new_tensor(spaced).view(-1, 1, 1)


def largest_one(values: Tensor) -> Tensor:
    """[examples, any], scaled so that each example's largest size is one."""
    return values / values.abs().amax(dim=1, keepdim=True).clamp_min(torch.finfo(values.dtype).tiny)
