"""The noisy copies of the input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captum_mip._region import Region


@dataclass(frozen=True)
class Copies:
    """Point 0 is the input. Point k adds the k-th seeded noise, the same for every example.

    ``std`` has shape [examples, 1 or features], in units of scale.
    """

    region: Region
    std: Tensor
    seed: int

    def at(self, points: Sequence[int]) -> Tensor:
        """[points, examples, features]. Drawn on demand, so that memory does not grow."""
        x = self.region.x
        noise = np.zeros((len(points), 1, x.shape[1]), dtype=np.float32)
        for draw, point in zip(noise, points, strict=True):
            if point:
                rng = np.random.default_rng([self.seed, point])
                rng.standard_normal(out=draw, dtype=np.float32)
        unit = self.region.scaled(self.std)
        return self.region.clamp(torch.addcmul(x, torch.from_numpy(noise).to(x), unit))
