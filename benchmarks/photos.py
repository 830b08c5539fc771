"""Pretrained ImageNet models that take images in [0, 1], and folders of photos."""

import argparse
from copy import deepcopy
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.transforms import Normalize
from torchvision.transforms import functional as transforms

MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet18-torchvision": "resnet18.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vit": "vit_small_patch16_224.augreg_in21k_ft_in1k",
}
# The paper's δ, λ (1e-4 per variable) and noise, for patch_mask(x, 8, per_channel=True).
PAPER = {"delta": 0.1, "penalty": 1e-4 * 4704, "noise_std": 0.05, "smoothing": "each"}
PAPER_MAX_RIVALS = 28


def classifier(name: str) -> nn.Sequential:
    network = timm.create_model(MODELS[name], pretrained=True)
    config = network.pretrained_cfg
    for module in network.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = False  # DeepLift and guided backpropagation hook every ReLU.
    return nn.Sequential(Normalize(config["mean"], config["std"]), network).eval()


def add_folder_arguments(parser: argparse.ArgumentParser, count: int | None) -> None:
    parser.add_argument("folder", type=Path, help="a folder of JPEG or PNG photos")
    parser.add_argument("--count", type=int, default=count, help="use this many, evenly spaced")
    parser.add_argument("--tuning", action="store_true", help="every fourth photo, not the rest")


def photo_paths(args: argparse.Namespace) -> list[Path]:
    """Every fourth file in name order is for tuning, and the others are for reporting."""
    files = sorted(
        p for p in args.folder.iterdir() if p.suffix.lower() in (".jpg", ".jpeg", ".png")
    )
    files = [path for index, path in enumerate(files) if (index % 4 == 0) == args.tuning]
    if not files:
        raise SystemExit(f"No photos to use in {args.folder}.")
    count = min(args.count or len(files), len(files))
    return [files[index * len(files) // count] for index in range(count)]


def load_photo(path: Path, side: int = 224) -> Tensor:
    """The centre of a photo, as a batch of one."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    image = transforms.center_crop(transforms.resize(image, side * 8 // 7), side)
    return transforms.to_tensor(image)[None]


class BFloat16(nn.Module):
    """A copy of a model in bfloat16, which is several times faster on recent CPUs."""

    def __init__(self, model: nn.Sequential) -> None:
        super().__init__()
        self.normalize = model[0]
        self.network = deepcopy(model[1]).to(torch.bfloat16, memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        x = self.normalize(x).to(torch.bfloat16, memory_format=torch.channels_last)
        return self.network(x).float()
