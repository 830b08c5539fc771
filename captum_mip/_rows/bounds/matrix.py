"""A layer's matrices in torch, dense or sparse, for a block of examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from captum_mip._rows.bounds.affine import Affine

# A dense product is this many times faster for each entry than a sparse one.
_DENSE_GAIN = 24


class _Product(torch.autograd.Function):
    """A sparse matrix times a dense one. Torch's own backward pass is ten times slower."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, turned: Tensor, dense: Tensor) -> Tensor:
        ctx.turned = turned
        return matrix @ dense.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.turned @ gradient.contiguous()


@dataclass(frozen=True)
class Matrix:
    """Of shape [units, sources], or dense and [examples, units, sources]."""

    values: Tensor

    @classmethod
    def of(cls, each: Sequence[sparse.csr_array], dtype: torch.dtype) -> Matrix:
        """From one matrix that the examples share, or one for each."""
        first = each[0]
        if len(each) > 1 or first.shape[0] * first.shape[1] <= _DENSE_GAIN * first.nnz + 2**14:
            values = torch.from_numpy(np.stack([own.toarray() for own in each])).to(dtype)
            return cls(values[0] if len(each) == 1 else values)
        entries = first.tocoo()
        places = torch.from_numpy(np.stack([entries.row, entries.col])).long()
        data = torch.from_numpy(entries.data).to(dtype)
        return cls(
            torch.sparse_coo_tensor(places, data, first.shape, check_invariants=False).coalesce()
        )

    @cached_property
    def size(self) -> Matrix:
        return Matrix(self.values.abs())

    @cached_property
    def _turned(self) -> Tensor:
        return self.values.t().coalesce()

    def take(self, examples: Tensor) -> Matrix:
        return Matrix(self.values[examples]) if self.values.dim() == 3 else self

    def push(self, vectors: Tensor) -> Tensor:
        """[examples, sources] to [examples, units]."""
        if self.values.is_sparse:
            return _Product.apply(self.values, self._turned, vectors.T).T
        return (vectors[:, None] @ self.values.mT)[:, 0]

    def pull(self, rows: Tensor) -> Tensor:
        """[examples, rows, units] to [examples, rows, sources]."""
        if not self.values.is_sparse:
            return rows @ self.values
        product = _Product.apply(self._turned, self.values, rows.flatten(0, 1).T)
        return product.T.unflatten(0, rows.shape[:2])

    def pick(self, units: Tensor) -> Tensor:
        """[1 or examples, units, sources], dense."""
        chosen = self.values.index_select(-2, units).to_dense()
        return chosen if chosen.dim() == 3 else chosen[None]


@dataclass(frozen=True)
class Stage:
    """An affine value in terms of the move from the input (source 0) and of each layer.

    Attributes:
        bias: [examples, units], with the input's own part.
        blur: [examples, units], the rounding error that does not depend on the box.
    """

    weights: dict[int, Matrix]
    errors: dict[int, Matrix]
    bias: Tensor
    blur: Tensor

    @classmethod
    def of(cls, each: Sequence[Affine], edges: list[int], x: Tensor, dtype: torch.dtype) -> Stage:
        """``edges`` are the columns at which the sources start, and ``x`` is in float64."""
        start = np.column_stack([np.ones(len(x)), x.numpy()])
        parts: list[dict[int, Matrix]] = []
        constants = []
        for matrices, at in (
            ([a.exact for a in each], start),
            ([a.error for a in each], abs(start)),
        ):
            parts.append(_split(matrices, edges, dtype))
            if len(matrices) == 1:
                constants.append(at @ matrices[0][:, : edges[1]].T)
            else:
                constants.append(
                    np.stack([m[:, : edges[1]] @ own for m, own in zip(matrices, at, strict=True)])
                )
        bias, blur = (torch.from_numpy(own).to(dtype) for own in constants)
        # An infinite bias rules a rival out, whatever the rounding.
        return cls(parts[0], parts[1], bias, blur.where(bias.isfinite(), 0))

    def take(self, examples: Tensor) -> Stage:
        weights, errors = (
            {source: matrix.take(examples) for source, matrix in own.items()}
            for own in (self.weights, self.errors)
        )
        return Stage(weights, errors, self.bias[examples], self.blur[examples])


def _split(
    matrices: list[sparse.csr_array], edges: list[int], dtype: torch.dtype
) -> dict[int, Matrix]:
    """The matrices' columns for each source that they use."""
    used = (
        np.unique(np.searchsorted(edges, np.concatenate([m.indices for m in matrices]), "right"))
        - 1
    )
    spans = list(pairwise(edges))
    return {
        int(source): Matrix.of([own[:, slice(*spans[source])] for own in matrices], dtype)
        for source in used[used >= 0]
    }
