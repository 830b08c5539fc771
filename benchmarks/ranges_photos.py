"""Tested boxes on a pretrained ResNet-18 with patches: their cost, and whether they break."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import nn

from benchmarks import photos
from benchmarks.results import PassCounter, print_table, source_hash, stored
from captum_mip import MaximalInvariantPerturbation, patch_mask
from tests.breaking import breaks


def measure(model: nn.Module, path: Path, steps: int) -> torch.Tensor:
    x = photos.load_photo(path)
    with PassCounter(model) as passes:
        box = MaximalInvariantPerturbation(model).explain(x, None, patch_mask(x), bounds=(0, 1))
    broken = breaks(model, x, box.lower, box.upper, steps=steps, restarts=1, max_rivals=10)
    width = 255 * (box.upper - box.lower).mean()
    return torch.tensor([float(broken), float(width), passes.forward, passes.backward])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=20)
    parser.add_argument(
        "--steps", type=int, default=40, help="of the search, for each of ten rivals"
    )
    args = parser.parse_args()
    model, name = photos.classifier("resnet18"), f"ranges/{source_hash()}/{args.steps}"
    found = torch.stack(
        [
            stored(f"{name}/{p.name}", partial(measure, model, p, args.steps))
            for p in photos.photo_paths(args)
        ]
    )
    print_table(
        [
            "Photos",
            "Broken",
            "Mean width, in 1/255",
            "Forward, mean / most",
            "Backward, mean / most",
        ],
        [
            [
                len(found),
                int(found[:, 0].sum()),
                f"{found[:, 1].mean():.2f}",
                *(f"{c.mean():.0f} / {c.max():.0f}" for c in found.T[2:]),
            ]
        ],
    )


if __name__ == "__main__":
    main()
