"""Every interface beside Captum's nearest method, in one run. Run nothing else meanwhile."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import skimage.data
import torch
from captum import attr
from torch import Tensor, nn
from torchvision.transforms import functional as transforms

from benchmarks import photos, text
from benchmarks.results import print_table, source_hash, stored
from benchmarks.timing import Call, compare
from captum_mip import LayerMaximalInvariantPerturbation, TableExplainer, patch_mask
from captum_mip import MaximalInvariantPerturbation as MIP
from tests import networks

# A name, the model, and the calls. Ratios are to the fastest peer, or else to the first call.
Case = tuple[str, nn.Module, dict[str, Call]]
PEER = "IntegratedGradients"
SENTENCE = "The story takes its time, but the last half hour is as moving as anything this year."


def photo(count: int = 1) -> Tensor:
    image = transforms.to_tensor(skimage.data.astronaut())
    return torch.stack([transforms.resize(image.roll(9 * i, 2), [224] * 2) for i in range(count)])


def beside(peer: Callable, ours: Callable, sizes: tuple[int, ...]) -> dict[str, Call]:
    calls = {f"{PEER}, {size} a pass": partial(peer, internal_batch_size=size) for size in sizes}
    return calls | {"attribute": ours, "n_samples=4": partial(ours, n_samples=4)}


def on_photos(name: str) -> Iterator[Case]:
    model = photos.classifier(name)
    for count, sizes in ((1, (2, 10)), (2, (10,))):
        x = photo(count)
        target = model(x).argmax(dim=1)
        peer = partial(attr.IntegratedGradients(model).attribute, x, target=target)
        calls = beside(peer, partial(MIP(model).attribute, x, target, patch_mask(x)), sizes)
        if name == "resnet18" and count == 1:
            calls["no mask"] = partial(MIP(model).attribute, x, target)
            calls["explain"] = partial(MIP(model).explain, x, target, patch_mask(x))
        yield f"{name}, {count}", model, calls


def sentences() -> Iterator[Case]:
    model = text.Sentiment()
    for count, sizes in ((1, (25, 50)), (4, (50,))):
        ids, mask = model.encode([SENTENCE] * count)
        options = {"target": model(ids, mask).argmax(dim=1), "additional_forward_args": mask}
        peer, ours = (
            partial(kind(model, model.embedding).attribute, ids, **options)
            for kind in (attr.LayerIntegratedGradients, LayerMaximalInvariantPerturbation)
        )
        yield f"DistilBERT, {count}", model, beside(peer, ours, sizes)


def table() -> Iterator[Case]:
    trained = networks.train("digits")
    model = trained.model
    for count in (1, 200):
        x = trained.held_out[:count]
        target = model(x).argmax(dim=1)
        calls = _beside_parts(model, x, target, {1: (1,), 200: (20, 50)}[count])
        calls["explain"] = partial(MIP(model).explain, x, target, delta=1.5)
        yield f"Digits, {count}", model, calls


def small() -> Iterator[Case]:
    """Convolutions on 28×28 images and on signals of 1,000 steps, untrained."""
    torch.manual_seed(0)
    kinds = {
        "Small image": (nn.Conv2d, nn.MaxPool2d(2), 3, (1, 28, 28)),
        "Signal": (nn.Conv1d, nn.MaxPool1d(4), 7, (2, 1000)),
    }
    for name, (conv, pool, kernel, shape) in kinds.items():
        layers = conv(shape[0], 16, kernel), nn.ReLU(), pool, conv(16, 32, kernel), nn.ReLU(), pool
        model = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(10)).eval()
        for count, sizes in ((1, (1,)), (64, (2, 8))):
            x = torch.rand(count, *shape)
            yield f"{name}, {count}", model, _beside_parts(model, x, model(x).argmax(dim=1), sizes)


def _beside_parts(
    model: nn.Module, x: Tensor, target: Tensor, sizes: tuple[int, ...]
) -> dict[str, Call]:
    """The peer's time grows as the square of the batch, so it gets the batch in parts."""
    peer = attr.IntegratedGradients(model).attribute

    def in_parts(size: int) -> list:
        return [peer(a, target=b) for a, b in zip(x.split(size), target.split(size), strict=True)]

    calls: dict[str, Call] = {f"{PEER}, {size} a call": partial(in_parts, size) for size in sizes}
    return calls | {"attribute": partial(MIP(model).attribute, x, target)}


def scaling() -> Iterator[Case]:
    """Ten times each size. The networks are untrained, as only their size matters."""
    base = {"rows": 2, "features": 20, "classes": 3, "samples": 16}
    for interface in ("attribute", "explain", "TableExplainer"):
        calls = {}
        for grown in ("base", *base):
            rows, features, classes, samples = (
                n * (10 if k == grown else 1) for k, n in base.items()
            )
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, classes)).eval()
            x = torch.randn(100, features)
            calls[grown] = partial(_scaled, interface, model, x, rows, samples)
        yield f"Ten times, {interface}", _THROUGH, calls


class _Through(nn.Module):
    """One module that counts the passes of several."""

    def forward(self, x: Tensor, model: nn.Module) -> Tensor:
        return model(x)


_THROUGH = _Through().eval()


def tokens() -> Iterator[Case]:
    model = text.Sentiment()
    mip = LayerMaximalInvariantPerturbation(model, model.embedding)
    calls = {}
    for repeats in (1, 10):
        ids, mask = model.encode([" ".join([SENTENCE] * repeats)])
        calls[f"{ids.shape[1]} tokens"] = partial(mip.attribute, ids, additional_forward_args=mask)
    yield "Ten times, DistilBERT", model, calls


def _scaled(interface: str, model: nn.Module, x: Tensor, rows: int, samples: int) -> object:
    if interface != "TableExplainer":
        return getattr(MIP(partial(_THROUGH, model=model)), interface)(x[:rows], n_samples=samples)
    frame = pd.DataFrame(x.numpy())
    explainer = TableExplainer(lambda f: _THROUGH(torch.tensor(np.array(f)), model), frame)
    return explainer.explain(frame[:rows], n_samples=samples)


def memory() -> Iterator[Case]:
    trained = networks.train("digits")
    x = trained.held_out.repeat(200, 1)
    calls = {f"{n:,} rows": partial(MIP(trained.model).attribute, x[:n]) for n in (10**4, 10**5)}
    yield "Memory, digits", trained.model, calls


def paper() -> Iterator[Case]:
    """Every class costs 999 gradients at each of ten points. A tenth of one point is timed."""
    model, x = photos.classifier("resnet18"), photo()
    top = model(x)[0].topk(101).indices
    mask = patch_mask(x, 8, per_channel=True)
    every = partial(
        MIP(lambda z: model(z)[:, top]).attribute, x, None, mask, 0, max_rivals=None, **photos.PAPER
    )
    searched = partial(
        MIP(model).attribute, x, None, mask, max_rivals=photos.PAPER_MAX_RIVALS, **photos.PAPER
    )
    yield (
        "The paper's setting, resnet18",
        model,
        {"100 rivals at one point": every, "search": searched},
    )


GROUPS = {name: partial(on_photos, name) for name in photos.MODELS} | {
    group.__name__: group for group in (sentences, table, small, scaling, tokens, memory, paper)
}


def rows_of(group: Callable[[], Iterator[Case]], seconds: float) -> list[list[str]]:
    rows = []
    for case, model, calls in group():
        found = compare(model, calls, seconds)
        peers = [own["seconds"] for name, own in found.items() if name.startswith(PEER)]
        first = min(peers or [next(iter(found.values()))["seconds"]])
        for index, (name, own) in enumerate(found.items()):
            passes = f"{own['forward']:,.0f} / {own['backward']:,.0f}"
            times = (
                f"{own['seconds']:.3g}",
                f"{own['seconds'] / first:.3g}",
                f"{own['outside']:.0%}",
            )
            rows.append(["" if index else case, name, passes, *times, f"{own['megabytes']:.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seconds", type=float, default=12.0, help="for which to repeat each call")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="captum")
    print(f"torch {torch.__version__}, CPU, {torch.get_num_threads()} threads")
    found = [
        stored(f"speed/{source_hash()}/{name}", partial(rows_of, GROUPS[name], args.seconds))
        for name in args.groups
    ]
    header = ["Case", "Call", "Forward / backward", "Seconds", "Ratio", "Outside model", "Peak MB"]
    print_table(header, [row for rows in found for row in rows])


if __name__ == "__main__":
    main()
