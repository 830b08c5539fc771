"""The check of Adebayo et al. (2018): the map must change when the weights do."""

import argparse

import torch
from scipy.stats import spearmanr

from benchmarks import methods, photos
from benchmarks.results import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=10)
    images = [photos.load_photo(path) for path in photos.photo_paths(parser.parse_args())]
    model = photos.classifier("resnet18")
    targets = [int(model(x).argmax()) for x in images]

    def maps(seed: int = 0) -> list[torch.Tensor]:
        cases = zip(images, targets, strict=True)
        return [methods.ours(model, *case, seed=seed)[0, 0, ::16, ::16].flatten() for case in cases]

    def row(name: str, others: list[torch.Tensor]) -> list[str]:
        values = torch.tensor(
            [spearmanr(*pair).statistic for pair in zip(trained, others, strict=True)]
        )
        return [name, f"{values.mean():.2f}"]

    trained = maps()
    rows = [row("nothing; another seed for the noise", maps(seed=1))]
    torch.manual_seed(0)
    for names in (["fc"], ["layer4"], ["layer3", "layer2", "layer1", "conv1"]):
        for module in (m for name in names for m in getattr(model[1], name).modules()):
            if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
                torch.nn.init.normal_(module.weight, std=float(module.weight.detach().std()))
        rows.append(row(f"down to {names[-1]}", maps()))
    print_table(["Randomised, from the top", "Rank correlation of the patch scores"], rows)


if __name__ == "__main__":
    main()
