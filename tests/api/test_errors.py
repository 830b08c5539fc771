"""A mistake gets a message that names its cause."""

import math

import numpy as np
import pytest
import torch

from captum_mip import MaximalInvariantPerturbation
from tests.helpers import Recorder, attribute, seeded

X = seeded(4, 6)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"inputs": X.numpy()}, "inputs must be a dense tensor"),
        ({"inputs": [X]}, "inputs must be a dense tensor"),
        ({"inputs": X[:0]}, "inputs must have rows"),
        ({"inputs": X.long()}, "LayerMaximalInvariantPerturbation"),
        ({"inputs": X.index_fill(0, torch.tensor(2), math.nan)}, "input is not finite.*example 2"),
        ({"inputs": torch.zeros(1).expand(1, 3, 4096, 4096)}, "16,777,216 groups.*patch_mask"),
        ({"target": torch.zeros_like(X)}, "baselines"),
        ({"target": 0.0}, "baselines"),
        ({"target": "cat"}, "target must be"),
        ({"target": True}, "target must be"),
        ({"baselines": X, "penalty": 1}, "baselines and penalty"),
        ({"baselines": X[:, :5]}, "baselines of shape"),
        ({"baselines": (X, X)}, "baselines must have one entry per input"),
        ({"baselines": math.nan}, "baselines is not finite"),
        ({"baselines": "black"}, "baselines must hold numbers"),
        ({"n_steps": 50}, "n_steps has no meaning.*n_samples"),
        ({"abs": False}, "signed=True"),
        ({"return_convergence_delta": True}, "slack"),
        ({"tolerance": 1}, "constructor"),
        ({"detla": 1}, "detla is not an option"),
        ({"feature_mask": torch.zeros(1, 5)}, r"feature_mask of shape \(1, 5\).*\(4, 6\)"),
        ({"feature_mask": torch.zeros(3, 6)}, "feature_mask of shape"),
        ({"feature_mask": X}, "feature_mask must hold whole numbers"),
        ({"feature_mask": (X.long(), X.long())}, "feature_mask must have one entry per input"),
        ({"n_samples": -1}, "n_samples"),
        ({"n_samples": 2.5}, "n_samples"),
        ({"delta": 0}, "delta"),
        ({"delta": math.inf}, "delta"),
        ({"delta": X[0]}, "delta"),
        ({"penalty": math.nan}, "penalty"),
        ({"noise_std": -1}, "noise_std"),
        ({"smoothing": "max"}, "smoothing"),
        ({"seed": None}, "seed"),
        ({"max_rivals": 0}, "max_rivals"),
        ({"signed": "yes"}, "signed"),
        ({"internal_batch_size": 0}, "internal_batch_size"),
        ({"scale": -1}, "scale must not be negative"),
        ({"scale": np.full(6, np.nan)}, "scale is not finite"),
        ({"bounds": 1}, "bounds must be a pair"),
        ({"bounds": (1, 0)}, "low <= high"),
        ({"bounds": (math.nan, 9)}, "low <= high"),
        ({"inputs": X.half(), "delta": 1e5}, "delta must be at most.*float16"),
        ({"inputs": {"x": X}}, r"tuple\(batch.values\(\)\)"),
        ({"inputs": X * 1j}, "view_as_real"),
    ],
)
def test_a_bad_argument_is_named_before_the_model_runs(arguments, message):
    model = Recorder(lambda z: z)
    with pytest.raises((TypeError, ValueError), match=message):
        MaximalInvariantPerturbation(model).attribute(**{"inputs": X, **arguments})
    assert not model.batches


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"forward_func": None}, "forward_func"),
        ({"solver": "cplex"}, "solver"),
        ({"tolerance": 0}, "tolerance"),
        ({"threshold": "half"}, "threshold"),
        ({"threshold": 0, "tolerance": 1}, "exclude each other"),
        ({"class_dim": 0}, "class_dim"),
    ],
)
def test_a_bad_constructor_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MaximalInvariantPerturbation(**{"forward_func": torch.relu, **arguments})


@pytest.mark.parametrize("target", [6, -7, [0, 1], (0, 1), [], np.zeros((4, 6), dtype=int)])
def test_a_target_that_does_not_fit_the_output_is_named(target):
    with pytest.raises((TypeError, ValueError), match="target"):
        attribute(lambda z: z, X, target)


@pytest.mark.parametrize(
    "model",
    [
        torch.no_grad()(lambda z: 2 * z),
        lambda z: z.detach(),
        lambda z: torch.nn.Linear(6, 3)(z.detach()[:1]).expand(len(z), -1) * 0 + z.detach()[:, :3],
        lambda z: z.argmax(dim=1),
        lambda z: z.detach().numpy(),
        lambda z: torch.from_numpy(z.numpy()),
    ],
)
def test_an_output_cut_off_from_the_input_says_so(model):
    with pytest.raises((TypeError, ValueError), match="(?i)no gradient reaches the input"):
        attribute(model, X)


@pytest.mark.parametrize(
    "model, what",
    [(lambda z: 1 / z, "output"), (lambda z: z.abs().sqrt(), "gradient")],
)
def test_what_is_not_finite_is_named_with_its_example(model, what):
    x = X.clone()
    x[3, 0] = 0
    with pytest.raises(ValueError, match=f"{what} is not finite.*example 3"):
        attribute(model, x, internal_batch_size=2)


def test_an_lp_with_too_many_rows_is_refused_before_any_gradient():
    model = Recorder(lambda z: z.flatten(1)[:, :1000])
    with pytest.raises(ValueError, match="coefficients.*max_rivals"):
        attribute(model, seeded(1, 3, 224, 224), max_rivals=None, smoothing="each", penalty=1.0)
    wide = Recorder(lambda z: z[:, :16])
    with pytest.raises(ValueError, match="coefficients.*feature_mask"):
        MaximalInvariantPerturbation(wide).explain(torch.zeros(1, 2**24))
    assert model.gradients == wide.gradients == 0


def test_the_remedies_for_dicts_and_complex_inputs_work():
    batch = {"a": X, "b": 2 * X}
    maps = attribute(
        lambda *parts: sum(dict(zip(batch, parts, strict=True)).values()), tuple(batch.values())
    )
    assert all(scores.any() for scores in maps)
    assert attribute(lambda z: torch.view_as_complex(z).abs(), torch.view_as_real(X * 1j + 1)).any()
