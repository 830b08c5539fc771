"""Pretrained ImageNet models that take images in [0, 1], and folders of photos."""

import argparse
from functools import cache
from pathlib import Path

import timm
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import Normalize
from torchvision.transforms import functional as transforms

MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vit": "vit_small_patch16_224.augreg_in21k_ft_in1k",
}
# The paper's δ, λ (1e-4 per variable) and noise, for patch_mask(x, 8, per_channel=True).
PAPER = {"delta": 0.1, "penalty": 1e-4 * 4704, "noise_std": 0.05, "smoothing": "each"}
PAPER_MAX_RIVALS = 28


@cache
def classifier(name: str) -> nn.Sequential:
    network = timm.create_model(MODELS[name], pretrained=True)
    config = network.pretrained_cfg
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
    """The whole photo, resized, as a batch of one."""
    return transforms.to_tensor(Image.open(path).convert("RGB").resize((side, side)))[None]
