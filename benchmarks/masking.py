"""The paper's experiment on a folder of photos: how often masking changes the class.

Each photo's result is stored, so a run can be resumed. The package's own results are
stored under a hash of its source: after a change, a rerun computes only those.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from benchmarks import methods, photos
from benchmarks.results import paired, print_table, source_hash, stored
from captum_mip.metrics import SHARES, masking_curve

FILLS = ("grey", "blur", "black")
# With a grey fill: the highest scores first, and the class of a model that was not explained.
TESTS = (*FILLS, "reverse", "other-model")
OTHER_MODEL = "vit"


def key(model: str, method: str, path: Path) -> str:
    version = f"-{source_hash()}" if method.startswith("ours") else ""
    return f"{model}/{method}{version}/{path.name}"


def scores_of(model: str, method: str, path: Path) -> Tensor:
    """The map of the predicted class."""

    def compute() -> Tensor:
        network, x = photos.classifier(model), photos.load_photo(path)
        with torch.no_grad():
            target = int(network(x).argmax())
        return methods.pixel_scores(method, network, x, target)

    return stored(f"maps/{key(model, method, path)}", compute)


def changes(model: str, method: str, path: Path, test: str, shares: list[float]) -> float:
    """The share of the masks that change the class."""

    def compute() -> Tensor:
        x = photos.load_photo(path)
        return masking_curve(
            photos.classifier(OTHER_MODEL if test == "other-model" else model),
            x,
            scores_of(model, method, path),
            shares,
            fill=_blurred(x) if test == "blur" else 0.0 if test == "black" else 0.5,
            highest_first=test == "reverse",
        )

    name = f"masking/{key(model, method, path)}/{test}-{'-'.join(map(str, shares))}"
    return float(stored(name, compute).double().mean())


def _blurred(x: Tensor) -> Tensor:
    return gaussian_blur(gaussian_blur(x, [61, 1], 10.0), [1, 61], 10.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=None)
    parser.add_argument("--model", choices=photos.MODELS, default="resnet18")
    parser.add_argument(
        "--methods", nargs="+", choices=methods.METHODS, default=["ours", "0.1.0", "grad-cam"]
    )
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=FILLS)
    parser.add_argument("--shares", nargs="+", type=float, default=SHARES)
    args = parser.parse_args()
    paths = photos.photo_paths(args)
    found = {
        method: torch.tensor(
            [[changes(args.model, method, p, t, args.shares) for t in args.tests] for p in paths]
        )
        for method in args.methods
    }
    means = {method: each.mean(dim=1) for method, each in found.items()}
    first = means[args.methods[0]]
    print(f"{args.model}, {len(paths)} photos; differences are from the first row.")
    print_table(
        ["Method", *args.tests, "Mean"],
        [
            [method, *(f"{value:.3f}" for value in each.mean(dim=0)), paired(means[method], first)]
            for method, each in found.items()
        ],
    )


if __name__ == "__main__":
    main()
