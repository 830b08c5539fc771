"""A condition on an embedding."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from captum_mip._checks import as_tensor, real_number, require_finite
from captum_mip._model.outputs import output_tensor
from captum_mip.conditions._base import Condition, Origin


class Similar(Condition):
    """The output vector keeps a cosine with another vector, or with itself at the input.

    Args:
        cosine: The least cosine, between −1 and 1.
        to: The other vector, or one for each example.

    Example:
        >>> from captum_mip import MaximalInvariantPerturbation
        >>> keep = Similar(0.5, to=torch.tensor([1.0, 0.0]))
        >>> mip = MaximalInvariantPerturbation(lambda x: x + 1, keep=keep)
        >>> mip.attribute(torch.tensor([[3.0, 2.0]]), baselines=0, signed=True).sign()
        tensor([[ 1., -1.]])
    """

    def __init__(self, cosine: float, to: object = None) -> None:
        self.cosine = real_number("cosine", cosine)
        if not -1 < self.cosine < 1:
            raise ValueError(f"cosine must lie between -1 and 1; found {self.cosine}.")
        self.to = None if to is None else as_tensor("to", to).clone()
        if self.to is not None:
            require_finite("to", self.to.reshape(1, -1))

    def margins(self, output: object, origin: Origin) -> Tensor:
        vectors = output_tensor(output).reshape(len(origin.examples), -1)
        vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        if self.to is None:
            others = output_tensor(origin.decisive).reshape(vectors.shape)
        else:
            others = self._own(self.to, vectors.shape[1], origin)
        others = others.to(vectors.dtype).to(vectors.device)
        if not others.any(dim=1).all():
            raise ValueError("Similar needs a vector that is not zero, which has no direction.")
        return (normalize(vectors) * normalize(others)).sum(dim=1, keepdim=True) - self.cosine

    @staticmethod
    def _own(to: Tensor, size: int, origin: Origin) -> Tensor:
        """[points, size]. Captum's tools repeat each example, but leave ``to`` alone."""
        count, rest = divmod(to.numel(), size)
        if rest or not count or origin.batch % count or (count > 1 and len(to) != count):
            raise ValueError(
                f"to must be one vector of {size} values, as the model returns, or one for each of "
                f"the {origin.batch} examples; found shape {tuple(to.shape)}."
            )
        return to.reshape(count, size)[origin.examples // (origin.batch // count)]
