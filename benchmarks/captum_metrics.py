"""Captum's ``infidelity`` and ``sensitivity_max`` on a trained network. Lower is better."""

from functools import partial

import torch
from captum import attr
from captum.metrics import infidelity, sensitivity_max
from torch import Tensor

from benchmarks.results import print_table
from captum_mip import MaximalInvariantPerturbation
from tests import networks


def perturb(x: Tensor) -> tuple[Tensor, Tensor]:
    noise = 0.1 * torch.randn_like(x)
    return noise, x - noise


def main() -> None:
    trained = networks.train("digits")
    model, x = trained.model, trained.held_out[:200].requires_grad_()
    target = model(x).argmax(dim=1)
    ours, saliency = MaximalInvariantPerturbation(model).attribute, attr.Saliency(model)
    smoothgrad = partial(attr.NoiseTunnel(saliency).attribute, nt_samples=16, stdevs=0.5)
    methods = {
        "ours, signed=True": partial(ours, signed=True),
        "ours": ours,
        "Saliency": saliency.attribute,
        "Saliency, abs=False": partial(saliency.attribute, abs=False),
        "IntegratedGradients": attr.IntegratedGradients(model).attribute,
        "SmoothGrad": smoothgrad,
        "SmoothGrad, abs=False": partial(smoothgrad, abs=False),
    }
    rows = []
    for name, method in methods.items():
        torch.manual_seed(0)
        maps = method(x, target=target)
        error = infidelity(
            model, perturb, x, maps, target=target, n_perturb_samples=50, normalize=True
        )
        rows.append(
            [name, f"{error.mean():.4f}", f"{sensitivity_max(method, x, target=target).mean():.3f}"]
        )
    print_table(["Method", "infidelity", "sensitivity_max"], rows)


if __name__ == "__main__":
    main()
