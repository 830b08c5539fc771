"""Linearised and refined boxes on a pretrained ResNet-18 with patches: cost, and share broken."""

import argparse
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn

from benchmarks import photos
from benchmarks.results import PassCounter, print_table, source_hash, stored
from captum_mip import MaximalInvariantPerturbation, patch_mask
from tests.breaking import breaks


def measure(model: nn.Module, path: Path, refine: bool) -> torch.Tensor:
    x = photos.load_photo(path)
    with PassCounter(model) as passes:
        start = time.perf_counter()
        box = MaximalInvariantPerturbation(model).explain(
            x, None, patch_mask(x), refine=refine, bounds=(0, 1)
        )
        seconds = time.perf_counter() - start
    broken = breaks(model, x, box.lower, box.upper, steps=100, restarts=1, max_rivals=3)
    width = 255 * (box.upper - box.lower).mean()
    return torch.tensor([float(broken), float(width), passes.forward, passes.backward, seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=6)
    paths = photos.photo_paths(parser.parse_args())
    model = photos.classifier("resnet18")
    rows = []
    for refine in (False, True):
        name = f"ranges/{source_hash()}/{refine}"
        found = torch.stack(
            [stored(f"{name}/{p.name}", partial(measure, model, p, refine)) for p in paths]
        )
        means = (f"{value:.4g}" for value in found[:, 1:].mean(dim=0))
        rows.append([refine, f"{found[:, 0].sum():.0f} of {len(paths)}", *means])
    print_table(
        ["refine", "Broken", "Mean width, in 1/255", "Forward", "Backward", "Seconds"], rows
    )


if __name__ == "__main__":
    main()
