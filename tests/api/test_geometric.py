"""The manual's route for PyTorch Geometric, with the two patches that its limits name."""

import typing

import pytest
import torch

from captum_mip import MaximalInvariantPerturbation
from tests.helpers import seeded


def evaluated(annotation, names):
    return typing._eval_type(annotation, names, None, ())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_node_is_explained_through_to_captum_model(monkeypatch):
    monkeypatch.setattr(torch.jit, "script", lambda code: code, raising=False)
    monkeypatch.setattr("torch_geometric.inspector.eval_type", evaluated)
    from torch_geometric.nn import GCN, to_captum_input, to_captum_model

    torch.manual_seed(0)
    model, x = GCN(3, 8, 2, out_channels=3).eval(), seeded(6, 3)
    edges = torch.tensor([[0, 1, 4], [2, 2, 5]])
    inputs, extra = to_captum_input(x, edges, "node")
    mip = MaximalInvariantPerturbation(to_captum_model(model, "node", output_idx=2))
    (scores,) = mip.attribute(inputs, baselines=0, additional_forward_args=extra)
    assert scores.shape == (1, 6, 3) and scores[0, :3].all() and not scores[0, 3:].any()
