"""Feature masks as consecutive group ids: sums into groups, and back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_mip.checks import describe
from captum_mip.features import Tensors, broadcast_option


def check_mask(feature_mask: object, inputs: Tensors) -> Tensors | None:
    """The checked ``feature_mask``."""
    if feature_mask is None:
        return None
    masks = broadcast_option("feature_mask", feature_mask, inputs, missing=None)
    for mask in masks:
        if mask.is_floating_point() and not (mask.frac() == 0).all():
            raise ValueError(
                f"feature_mask must hold whole numbers; found fractions in a {describe(mask)}."
            )
    return masks


@dataclass(frozen=True)
class Groups:
    """The group of each feature, of shape [1 or examples, features]; None if ungrouped."""

    ids: Tensor | None
    count: int

    @classmethod
    def from_mask(cls, mask: Tensor) -> "Groups":
        """Number each row's ids from zero, in their order."""
        ordered, order = mask.sort(dim=1)
        ranks = (ordered.diff(dim=1, prepend=ordered[:, :1]) != 0).cumsum(dim=1)
        return cls(torch.empty_like(ranks).scatter_(1, order, ranks), int(ranks.max()) + 1)

    def sum(self, values: Tensor) -> Tensor:
        """[rows, features] to [rows, groups]."""
        if self.ids is None:
            return values
        sums = values.new_zeros(len(values), self.count)
        return sums.scatter_add_(1, self.ids.expand_as(values), values)

    def spread(self, values: Tensor) -> Tensor:
        """[rows, groups] to [rows, features]: each member gets its group's value."""
        return values if self.ids is None else values.gather(1, self.ids.expand(len(values), -1))
