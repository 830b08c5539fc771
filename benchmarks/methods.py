"""The attribution methods that are compared on photos. Each gives one score per pixel."""

from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
from captum import attr
from torch import Tensor, nn

from benchmarks import release
from benchmarks.photos import PAPER, PAPER_MAX_RIVALS
from captum_mip import MaximalInvariantPerturbation, patch_mask

Method = Callable[[nn.Module, Tensor, int], Tensor]


def ours(model: nn.Module, x: Tensor, target: int, **options: object) -> Tensor:
    options = {"feature_mask": patch_mask(x), **options}
    return MaximalInvariantPerturbation(model).attribute(x, target, **options)


def without(name: str, stand_in: object) -> Method:
    """Our map with one part of ``captum_mip._maps`` replaced."""
    return mock.patch(f"captum_mip._maps.{name}", stand_in)(ours)


def _alike(prices: Tensor, shares: Tensor, softness: float) -> Tensor:
    return torch.full_like(prices, 0.35)


def _undivided(margins: Tensor) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(margins)[None], margins.amin(dim=1)[None]


def paper(model: nn.Module, x: Tensor, target: int) -> Tensor:
    mask = patch_mask(x, 8, per_channel=True)
    return ours(model, x, target, feature_mask=mask, max_rivals=PAPER_MAX_RIVALS, **PAPER)


def released(model: nn.Module, x: Tensor, target: int) -> Tensor:
    mip = release.package().MaximalInvariantPerturbation(model)
    return mip.attribute(x, target, patch_mask(x))


def smoothgrad(model: nn.Module, x: Tensor, target: int) -> Tensor:
    tunnel = attr.NoiseTunnel(attr.Saliency(model))
    return tunnel.attribute(x, nt_samples=16, nt_samples_batch_size=4, stdevs=0.15, target=target)


def integrated_gradients(model: nn.Module, x: Tensor, target: int) -> Tensor:
    return attr.IntegratedGradients(model).attribute(x, target=target, internal_batch_size=5)


def grad_cam(model: nn.Module, x: Tensor, target: int) -> Tensor:
    network = model[1]
    layer = network.layer4 if hasattr(network, "layer4") else network.features[-1]
    into_pool = isinstance(layer, nn.MaxPool2d)
    cam = attr.LayerGradCam(model, layer).attribute(
        x, target, attribute_to_layer_input=into_pool, relu_attributions=True
    )
    return attr.LayerAttribution.interpolate(cam, x.shape[2:], "bilinear")


def random(model: nn.Module, x: Tensor, target: int) -> Tensor:
    return torch.rand_like(x[:, :1])


def over_patches(method: Method) -> Method:
    """The shape of a mask matters as much as the ranking, so methods share the patches."""

    def summed(model: nn.Module, x: Tensor, target: int) -> Tensor:
        ids = patch_mask(x)[:, :1]
        scores = method(model, x, target).sum(dim=1)
        return torch.bincount(ids.flatten(), scores.detach().flatten())[ids]

    return summed


METHODS: dict[str, Method] = {
    "ours": ours,
    **{f"ours-{n}": partial(ours, n_samples=n) for n in (4, 64)},
    "ours-no-box": without("path.freedom", _alike),
    "ours-fixed-share": without("edge._TRAVEL", 0.0),
    "ours-one-fill": without("fills.N_FILLS", 1),
    "ours-one-half": without("path._halves", _undivided),
    "ours-no-noise": partial(ours, noise_std=0.0),
    "ours-seed-1": partial(ours, seed=1),
    "ours-pixels": partial(ours, feature_mask=None),
    "ours-paper": paper,
    "0.1.0": released,
    "grad-cam": over_patches(grad_cam),
    "smoothgrad": over_patches(smoothgrad),
    "smoothgrad-pixels": smoothgrad,
    "integrated-gradients": over_patches(integrated_gradients),
    "random": over_patches(random),
}


def pixel_scores(name: str, model: nn.Module, x: Tensor, target: int) -> Tensor:
    """Of shape (1, 1, height, width)."""
    torch.manual_seed(0)
    scores = METHODS[name](model, x.clone().requires_grad_(), target)
    return scores.detach().sum(dim=1, keepdim=True)
