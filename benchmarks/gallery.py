"""Default maps of seven kinds of model in one picture, to be judged by eye."""

import matplotlib.pyplot as plt
import skimage.data
import torch
from matplotlib.axes import Axes
from sklearn import datasets
from torch import Tensor, nn
from torchvision.models.segmentation import lraspp_mobilenet_v3_large
from torchvision.transforms import functional as transforms

from benchmarks import photos, text
from benchmarks.results import RESULTS
from captum_mip import LayerMaximalInvariantPerturbation, patch_mask
from captum_mip import MaximalInvariantPerturbation as MIP
from tests import networks


def overlay(ax: Axes, x: Tensor, scores: Tensor, title: str) -> None:
    ax.imshow(x[0].mean(dim=0), cmap="gray")
    ax.imshow(scores[0].sum(dim=0), cmap="viridis", alpha=0.65)
    ax.set(title=title, xticks=[], yticks=[])


def bars(ax: Axes, names: list[str], scores: Tensor, title: str) -> None:
    ax.barh(range(len(names)), scores, tick_label=names)
    ax.invert_yaxis()
    ax.set_title(title)


def photo(ax: Axes, name: str) -> None:
    x = transforms.center_crop(
        transforms.resize(transforms.to_tensor(skimage.data.coffee()), 224), 224
    )[None]
    overlay(ax, x, MIP(photos.classifier(name)).attribute(x, None, patch_mask(x)), name)


def padded_sentence(ax: Axes) -> None:
    model = text.Sentiment()
    ids, mask = model.encode(["The soup was cold and terribly bland.", text.sentences()[1]])
    mip = LayerMaximalInvariantPerturbation(model, model.embedding)
    scores = mip.attribute(ids, additional_forward_args=mask).sum(dim=-1)
    bars(ax, model.tokenizer.convert_ids_to_tokens(ids[0]), scores[0], "DistilBERT")


def raw_table(ax: Axes) -> None:
    wine, model = datasets.load_wine(), networks.train("wine").model
    x = torch.tensor(wine.data).float()
    mean, std = x.mean(dim=0), x.std(dim=0)
    scores = MIP(lambda z: model((z - mean) / std)).attribute(x, scale=std)
    bars(ax, [name[:16] for name in wine.feature_names], scores.mean(dim=0), "Wine, raw units")


def regression(ax: Axes) -> None:
    data = datasets.load_diabetes()
    x, y = (torch.tensor((v - v.mean(0)) / v.std(0)).float() for v in (data.data, data.target))
    model = networks.fit(
        nn.Sequential(nn.Linear(10, 8), nn.Tanh(), nn.Linear(8, 1)), x, y[:, None], 60
    )
    scores = MIP(model, tolerance=0.2).attribute(x)
    bars(ax, data.feature_names, scores.mean(dim=0), "Diabetes, regression")


def series(ax: Axes) -> None:
    x = torch.randn(600, 16, 1)
    model = networks.fit(networks.Reader(), x, (x[:, 8:11].sum(dim=(1, 2)) > 0).long())
    scores = MIP(model).attribute(torch.randn(50, 16, 1)).mean(dim=0)[:, 0]
    bars(ax, [str(step) for step in range(16)], scores, "LSTM: steps 8 to 10 decide")


def segmentation(ax: Axes) -> None:
    """Learns to mark a red square in noise."""
    x, labels = 0.5 * torch.rand(25, 3, 64, 64), torch.zeros(25, 64, 64, dtype=torch.long)
    for image, label, (row, column) in zip(x, labels, torch.randint(44, (25, 2)), strict=True):
        label[row : row + 20, column : column + 20] = 1
        image[0] += 0.5 * label
    network = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.3
    with network.register_forward_hook(lambda _, __, output: output["out"]):
        networks.fit(network, x[1:], labels[1:], steps=30)
    row, column = labels[0].nonzero().float().mean(dim=0).long().tolist()
    overlay(
        ax,
        x,
        MIP(network, class_dim=1).attribute(x[:1], (1, row, column)),
        "LR-ASPP: the marked pixel",
    )
    ax.plot(column, row, "r+")


def main() -> None:
    torch.manual_seed(0)
    figure, grid = plt.subplots(2, 4, figsize=(14, 7), layout="constrained")
    axes = iter(grid.flat)
    for name in ("resnet50", "vit"):
        photo(next(axes), name)
    for draw in (segmentation, series, padded_sentence, raw_table, regression):
        draw(next(axes))
    next(axes).remove()
    RESULTS.mkdir(exist_ok=True)
    figure.savefig(RESULTS / "gallery.png", dpi=80)


if __name__ == "__main__":
    main()
