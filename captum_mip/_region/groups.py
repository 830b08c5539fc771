"""Feature masks as consecutive group ids: sums into groups, and back."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Groups:
    """The group of each feature, of shape [1 or examples, features]; None if ungrouped."""

    ids: Tensor | None
    count: int

    @classmethod
    def from_mask(cls, mask: Tensor) -> Groups:
        """Number each example's ids from zero, in their order."""
        ids = torch.stack([own.unique(return_inverse=True)[1] for own in mask])
        return cls(ids, int(ids.max()) + 1)

    def take(self, index: slice | Tensor) -> Groups:
        """The groups of some examples."""
        if self.ids is None or len(self.ids) == 1:
            return self
        return Groups(self.ids[index], self.count)

    def sum(self, values: Tensor) -> Tensor:
        """[..., examples, features] to [..., examples, groups]."""
        if self.ids is None:
            return values
        sums = values.new_zeros(*values.shape[:-1], self.count)
        return sums.scatter_add_(-1, self.ids.expand_as(values), values)

    def spread(self, values: Tensor) -> Tensor:
        """[..., examples, groups] to [..., examples, features]: members get their group's value."""
        if self.ids is None:
            return values
        return values.gather(-1, self.ids.expand(*values.shape[:-1], -1))
