import os

import pytest
import torch

from captum_mip import MaximalInvariantPerturbation
from tests import pretend

# Torch 2.16 keeps TorchScript only under this name.
script = torch.jit._script.script
DEVICES = [
    pytest.param(name, marks=pytest.mark.skipif(not available, reason=f"needs {name}"))
    for name, available in (
        ("cuda", torch.cuda.is_available()),
        ("mps", torch.backends.mps.is_available()),
    )
]
if os.environ.get("PRETEND_DEVICE"):
    pretend.install()
    DEVICES = [pretend.NAME]


def attribute(model, x, *args, **options):
    return MaximalInvariantPerturbation(model).attribute(x, *args, **options)


def explain(model, x, *args, **options):
    return MaximalInvariantPerturbation(model).explain(x, *args, **options)


def assert_same_map(found, expected, tolerance=1e-3):
    """Equal up to a share of the largest score, which must not be zero."""
    largest = float(expected.abs().max())
    assert largest > 0
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * largest)


def seeded(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


class Recorder:
    """A model that keeps each batch that it sees, and counts the rows of its gradients."""

    def __init__(self, model):
        self.model, self.batches, self.gradients = model, [], 0

    def __call__(self, x, *args):
        self.batches.append(x.detach().clone())
        output = self.model(x, *args)
        if output.requires_grad:
            output.register_hook(self._count)
        return output

    def _count(self, gradient):
        self.gradients += len(gradient)

    @property
    def points(self):
        return torch.cat(self.batches).unique(dim=0)
