"""The search for binding rivals beside the LP with all 999, on a pretrained ResNet-18."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import photos
from benchmarks.results import print_table, stored
from captum_mip import MaximalInvariantPerturbation, patch_mask

# Per case: the photos' side, the options and the search's budget.
CASES = {
    "paper": (224, {**photos.PAPER, "n_samples": 0}, 32),
    "smoothed": (112, photos.PAPER, photos.PAPER_MAX_RIVALS),
    # The paper's λ is 1e-4 per variable, and this size has a quarter of them.
    "smoothed-scaled": (
        112,
        {**photos.PAPER, "penalty": 0.1176},
        photos.PAPER_MAX_RIVALS,
    ),
}


def patch_scores(model: nn.Module, path: Path, case: str, max_rivals: object) -> Tensor:
    side, options, _ = CASES[case]
    x = photos.load_photo(path, side)
    mask = patch_mask(x, 8, per_channel=True)
    mip = MaximalInvariantPerturbation(model)
    return mip.attribute(x, None, mask, max_rivals=max_rivals, **options)[..., ::8, ::8].flatten()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=10)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["paper"])
    args = parser.parse_args()
    model = photos.classifier("resnet18")
    rows = []
    for case in args.cases:
        _, _, budget = CASES[case]
        values = []
        for path in photos.photo_paths(args):
            full = stored(
                f"search/{case}/full/{path.name}",
                partial(patch_scores, model, path, case, None),
            )
            searched = patch_scores(model, path, case, budget)
            values.append(float(searched.minimum(full).sum() / searched.maximum(full).sum()))
        mean = torch.tensor(values).mean()
        rows.append([case, budget, len(values), f"{mean:.3f}", f"{min(values):.3f}"])
    print_table(["Case", "max_rivals", "Photos", "Mean overlap", "Lowest"], rows)


if __name__ == "__main__":
    main()
