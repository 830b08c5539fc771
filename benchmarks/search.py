"""The search for binding rivals beside the LP with all 999, on a pretrained ResNet-18."""

import argparse
from functools import partial
from pathlib import Path

import torch
from scipy.stats import spearmanr
from torch import Tensor, nn

from benchmarks import photos
from benchmarks.results import print_table, source_hash, stored
from captum_mip import MaximalInvariantPerturbation, patch_mask

# Per case: the photos' side, the options, the search's budget and the measure.
CASES = {
    "paper": (224, {**photos.PAPER, "n_samples": 0}, 32, "overlap"),
    "graded": (224, {"n_samples": 0}, "auto", "rank correlation"),
    "smoothed": (112, photos.PAPER, photos.PAPER_MAX_RIVALS, "overlap"),
    # The paper's λ is 1e-4 per variable, and this size has a quarter of them.
    "smoothed-scaled": (
        112,
        {**photos.PAPER, "penalty": 0.1176},
        photos.PAPER_MAX_RIVALS,
        "overlap",
    ),
}


def patch_scores(model: nn.Module, path: Path, case: str, max_rivals: object) -> Tensor:
    side, options, _, _ = CASES[case]
    x = photos.load_photo(path, side)
    mask = patch_mask(x, 8, per_channel=True)
    mip = MaximalInvariantPerturbation(model)
    return mip.attribute(x, None, mask, max_rivals=max_rivals, **options)[..., ::8, ::8].flatten()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=10)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["paper", "graded"])
    args = parser.parse_args()
    model = photos.classifier("resnet18")
    rows = []
    for case in args.cases:
        _, _, budget, measure = CASES[case]
        values = []
        for path in photos.photo_paths(args):
            # The paper's full LP has one answer; the graded map depends on this package.
            version = source_hash() if case == "graded" else "full"
            full = stored(
                f"search/{case}/{version}/{path.name}",
                partial(patch_scores, model, path, case, None),
            )
            searched = patch_scores(model, path, case, budget)
            if measure == "overlap":
                values.append(float(searched.minimum(full).sum() / searched.maximum(full).sum()))
            else:
                values.append(float(spearmanr(searched, full).statistic))
        mean = torch.tensor(values).mean()
        rows.append([case, budget, len(values), measure, f"{mean:.3f}", f"{min(values):.3f}"])
    print_table(["Case", "max_rivals", "Photos", "Measure", "Mean", "Lowest"], rows)


if __name__ == "__main__":
    main()
