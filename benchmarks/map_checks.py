"""Whether the map on ResNet-18 shows the object and the class, and has not just gamed masking.

The folder needs a ``boxes.csv`` with the columns file, left, top, right and bottom, as shares.
"""

import argparse
import copy
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch
from scipy.stats import spearmanr
from torch import Tensor

from benchmarks import methods, photos
from benchmarks.masking import key, scores_of
from benchmarks.results import RESULTS, paired, print_table, stored
from captum_mip import patch_mask

MODEL = "resnet18"


def top_tenth(scores: Tensor) -> Tensor:
    """[height, width]: weights that sum to one over the highest tenth of the pixels."""
    top = (scores[0, 0] >= scores.quantile(0.9)).float()
    return top / top.sum()


def in_box(method: str, path: Path) -> float:
    boxes, inside = pd.read_csv(path.parent / "boxes.csv"), torch.zeros(224, 224)
    for box in boxes[boxes.file == path.name].itertuples():
        left, top, right, bottom = (
            round(224 * v) for v in (box.left, box.top, box.right, box.bottom)
        )
        inside[top:bottom, left:right] = 1
    return float((top_tenth(scores_of(MODEL, method, path)) * inside).sum())


def correlation(one: Tensor, other: Tensor) -> float:
    return float(spearmanr(*(s[0, 0, ::16, ::16].flatten() for s in (one, other))).statistic)


def with_another_seed(method: str, path: Path) -> float:
    return correlation(*(scores_of(MODEL, name, path) for name in (method, f"{method}-seed-1")))


def with_a_random_last_layer(method: str, path: Path) -> float:
    """The check of Adebayo et al. (2018)."""
    model, x = photos.classifier(MODEL), photos.load_photo(path)
    broken = copy.deepcopy(model)
    torch.manual_seed(0)
    torch.nn.init.normal_(broken[1].fc.weight, std=float(model[1].fc.weight.detach().std()))
    scores = methods.pixel_scores(method, broken, x, int(model(x).argmax()))
    return correlation(scores, scores_of(MODEL, method, path))


def on_own_photo(method: str, path: Path, other: Path, against: bool = False) -> list[float]:
    """With two photos side by side, the share of each class's top tenth on its own photo."""
    model, pair = photos.classifier(MODEL), [photos.load_photo(each) for each in (path, other)]
    x, classes = torch.cat(pair, dim=3), [int(model(each).argmax()) for each in pair]
    shares = []
    for side in (0, 1):
        options = {"rival": classes[1 - side]} if against else {}
        if method == "ours":
            scores = methods.ours(
                model, x, classes[side], feature_mask=patch_mask(x, 16), **options
            )
        else:
            scores = methods.pixel_scores(method, model, x, classes[side])
        shares.append(float(top_tenth(scores).chunk(2, dim=1)[side].sum()))
    return shares


def draw(paths: list[Path]) -> None:
    """Each photo, its map and that of 0.1.0."""
    _, axes = plt.subplots(5, 12, figsize=(18, 7.6), layout="constrained")
    for path, three in zip(paths, axes.reshape(-1, 3), strict=False):
        three[0].imshow(photos.load_photo(path)[0].permute(1, 2, 0))
        for ax, method in zip(three[1:], ("ours", "0.1.0"), strict=True):
            ax.imshow(scores_of(MODEL, method, path)[0, 0], vmin=0)
    for ax in axes.flat:
        ax.set_axis_off()
    plt.savefig(RESULTS / "maps.png", dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=None)
    parser.add_argument("--slow-count", type=int, default=20, help="cases that need new maps")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "target is not the predicted class")
    paths = photos.photo_paths(args)
    few = paths[:: max(1, len(paths) // args.slow_count)][: args.slow_count]
    partners = dict(zip(few, reversed(paths), strict=False))

    def measure(name: str, check: partial, method: str, cases: list[Path]) -> Tensor:
        found = [
            stored(f"{name}/{key(MODEL, method, p)}", partial(check, method, p)) for p in cases
        ]
        return torch.tensor(found)

    def beside(method: str, path: Path, against: bool = False) -> list[float]:
        return on_own_photo(method, path, partners[path], against)

    checks = [
        ("Top tenth in the object's box", in_box, paths, ("ours", "0.1.0", "grad-cam")),
        ("Top tenth on the class's photo", beside, few, ("ours", "grad-cam")),
        ("The same, with the other as rival", partial(beside, against=True), few, ("ours",)),
        ("Rank correlation, another seed", with_another_seed, few, ("ours",)),
        ("Rank correlation, random last layer", with_a_random_last_layer, few, ("ours",)),
    ]
    rows = []
    for title, check, cases, names in checks:
        found = [measure(title, check, name, cases) for name in names]
        means = [each.reshape(len(cases), -1).mean(dim=1) for each in found]
        rows += [
            [title, len(cases), n, paired(m, means[0])] for n, m in zip(names, means, strict=True)
        ]
        if found[0].dim() == 2:
            rows.append(
                [
                    "Pairs with most of it there, both ways",
                    len(cases),
                    "ours",
                    int((found[0] > 0.5).all(dim=1).sum()),
                ]
            )
    print_table(["Check", "Cases", "Method", "Mean"], rows)
    draw(few)


if __name__ == "__main__":
    main()
