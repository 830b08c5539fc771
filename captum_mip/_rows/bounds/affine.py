"""Values as affine functions of the input and of earlier activations, with their rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Affine:
    """A flat tensor that the model computes as ``exact @ s``, give or take ``error @ |s|``.

    The sources s are the number one, the input, and the units of each activation so far.
    Both matrices have shape [entries, sources].
    """

    exact: sparse.csr_array
    error: sparse.csr_array

    @classmethod
    def of_sources(cls, first: int, count: int, width: int) -> Affine:
        exact = sparse.csr_array(sparse.eye(count, width, first))
        return cls(exact, sparse.csr_array((count, width)))

    @classmethod
    def constant(cls, values: Tensor, width: int) -> Affine:
        count = values.numel()
        layout = values.flatten().numpy(), np.zeros(count, dtype=int), np.arange(count + 1)
        exact = sparse.csr_array(layout, shape=(count, width), copy=True)
        return cls(exact, sparse.csr_array((count, width)))

    @classmethod
    def joined(cls, parts: Sequence[Affine]) -> Affine:
        pairs = zip(*((part.exact, part.error) for part in parts), strict=True)
        return cls(*(sparse.csr_array(sparse.vstack(each, format="csr")) for each in pairs))

    @property
    def width(self) -> int:
        return self.exact.shape[1]

    def __len__(self) -> int:
        return self.exact.shape[0]

    def __getitem__(self, index: Tensor) -> Affine:
        """The entries at ``index``, flattened."""
        places = index.flatten().numpy()
        return Affine(self.exact[places], self.error[places])

    def __add__(self, other: Affine) -> Affine:
        return Affine(self.exact + other.exact, self.error + other.error)

    def __sub__(self, other: Affine) -> Affine:
        return Affine(self.exact - other.exact, self.error + other.error)

    def __mul__(self, factors: Tensor | float) -> Affine:
        diagonal = torch.as_tensor(factors, dtype=torch.float64).flatten().expand(len(self))
        return self.mapped(sparse.csr_array(sparse.diags(diagonal.numpy())))

    def mapped(self, matrix: sparse.csr_array) -> Affine:
        return Affine(matrix @ self.exact, abs(matrix) @ self.error)

    def rounded(self, share: float) -> Affine:
        """With ``share`` of its size added to its error."""
        if not share:
            return self
        return Affine(self.exact, self.error * (1 + share) + abs(self.exact) * share)
