"""The attribution methods that are compared on photos. Each gives one score per pixel."""

from collections.abc import Callable
from functools import partial

import torch
from captum import attr
from torch import Tensor, nn
from zennit.attribution import Gradient
from zennit.composites import EpsilonPlusFlat

from benchmarks.photos import PAPER, PAPER_MAX_RIVALS
from captum_mip import MaximalInvariantPerturbation, patch_mask

Method = Callable[[nn.Module, Tensor, int], Tensor]
GREY = 0.5


class UnsupportedError(Exception):
    """The method cannot run on this architecture."""


def ours(model: nn.Module, x: Tensor, target: int, **options: int) -> Tensor:
    return MaximalInvariantPerturbation(model).attribute(x, target, patch_mask(x), **options)


def paper(model: nn.Module, x: Tensor, target: int) -> Tensor:
    mask = patch_mask(x, 8, per_channel=True)
    mip = MaximalInvariantPerturbation(model)
    return mip.attribute(x, target, mask, max_rivals=PAPER_MAX_RIVALS, **PAPER)


def gradient(model: nn.Module, x: Tensor, target: int) -> Tensor:
    return attr.Saliency(model).attribute(x, target)


def guided(model: nn.Module, x: Tensor, target: int) -> Tensor:
    _require(model, nn.ReLU, "it has no ReLU")
    return attr.GuidedBackprop(model).attribute(x, target).abs()


def smoothgrad(model: nn.Module, x: Tensor, target: int) -> Tensor:
    tunnel = attr.NoiseTunnel(attr.Saliency(model))
    return tunnel.attribute(x, nt_samples=16, nt_samples_batch_size=4, stdevs=0.15, target=target)


def smoothgrad_patches(model: nn.Module, x: Tensor, target: int) -> Tensor:
    ids = patch_mask(x)
    return torch.bincount(ids.flatten(), smoothgrad(model, x, target).flatten())[ids]


def integrated_gradients(model: nn.Module, x: Tensor, target: int) -> Tensor:
    return attr.IntegratedGradients(model).attribute(x, target=target, internal_batch_size=5).abs()


def lrp(model: nn.Module, x: Tensor, target: int) -> Tensor:
    if not hasattr(_network(model), "features"):
        raise UnsupportedError("Zennit has no canonizer for timm's residual or attention blocks")
    with Gradient(model, EpsilonPlusFlat()) as attributor:
        return attributor(x, torch.eye(1000)[[target]])[1]


def deeplift(model: nn.Module, x: Tensor, target: int) -> Tensor:
    _require(model, nn.ReLU, "it has no rule for attention")
    return attr.DeepLift(model).attribute(x, target=target).abs()


def occlusion(model: nn.Module, x: Tensor, target: int) -> Tensor:
    window = (3, 16, 16)
    return attr.Occlusion(model).attribute(
        x, window, window, GREY, target, perturbations_per_eval=4
    )


def grad_cam(model: nn.Module, x: Tensor, target: int) -> Tensor:
    network = _network(model)
    if hasattr(network, "blocks"):
        raise UnsupportedError("it has no convolutional feature map")
    layer = network.layer4 if hasattr(network, "layer4") else network.features[-2]
    cam = attr.LayerGradCam(model, layer).attribute(x, target, relu_attributions=True)
    return attr.LayerAttribution.interpolate(cam.float(), x.shape[2:], "bilinear")


def random(model: nn.Module, x: Tensor, target: int) -> Tensor:
    return torch.rand_like(x[:, :1])


def _network(model: nn.Module) -> nn.Module:
    return next(module for module in model.modules() if hasattr(module, "pretrained_cfg"))


def _require(model: nn.Module, kind: type, reason: str) -> None:
    if not any(isinstance(module, kind) for module in model.modules()):
        raise UnsupportedError(reason)


METHODS: dict[str, Method] = {
    "ours": ours,
    "ours-paper": paper,
    **{f"ours-{n}": partial(ours, n_samples=n) for n in (0, 4, 29)},
    "gradient": gradient,
    "guided-backprop": guided,
    "smoothgrad": smoothgrad,
    "integrated-gradients": integrated_gradients,
    "lrp": lrp,
    "deeplift": deeplift,
    "occlusion": occlusion,
    "grad-cam": grad_cam,
    "smoothgrad-patches": smoothgrad_patches,
    "random": random,
}
# These need finite differences or stabilisers that bfloat16 is too coarse for.
NEED_FLOAT32 = ("ours-paper", "lrp", "deeplift")


def pixel_scores(name: str, model: nn.Module, x: Tensor, target: int) -> Tensor:
    torch.manual_seed(0)
    scores = METHODS[name](model, x.clone().requires_grad_(), target)
    return scores.detach().sum(dim=1, keepdim=True)
