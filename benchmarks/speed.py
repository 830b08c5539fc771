"""Every interface beside Captum's nearest method, in one run. Run nothing else meanwhile."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import skimage.data
import torch
from captum import attr
from captum.metrics import sensitivity_max
from torch import Tensor, nn
from torchvision.transforms import functional as transforms

from benchmarks import photos, text
from benchmarks.results import print_table, source_hash, stored
from benchmarks.timing import Call, compare, resident_megabytes
from captum_mip import LayerMaximalInvariantPerturbation, patch_mask
from captum_mip import MaximalInvariantPerturbation as MIP
from captum_mip.metrics import masking_curve
from tests import networks

# A name, the model, and the calls. Ratios are to the first call.
Case = tuple[str, nn.Module, dict[str, Call]]


def photo(side: int = 224, count: int = 1) -> Tensor:
    image = transforms.to_tensor(skimage.data.astronaut())
    return torch.stack([transforms.resize(image.roll(9 * i, 2), [side] * 2) for i in range(count)])


def beside_integrated(model: nn.Module, x: Tensor, batch: int | None = None) -> dict[str, Call]:
    """IntegratedGradients, and ``attribute`` and ``explain`` with patches for images."""
    with torch.no_grad():
        target = model(x).argmax(dim=1)
    mip, mask = MIP(model), patch_mask(x) if x.dim() == 4 else None
    integrated = attr.IntegratedGradients(model).attribute
    return {
        "IntegratedGradients": partial(integrated, x, target=target, internal_batch_size=batch),
        "attribute": partial(mip.attribute, x, target, mask),
        "explain": partial(mip.explain, x, target, mask),
    }


def one_photo() -> Iterator[Case]:
    model, x = photos.classifier("resnet50"), photo()
    unmasked = {
        "attribute, no mask": partial(MIP(model).attribute, x),
        "explain, no mask": partial(MIP(model).explain, x),
    }
    yield "ResNet-50, one photo", model, beside_integrated(model, x, 5) | unmasked
    model = photos.classifier("vit")
    yield "ViT-S/16, one photo", model, beside_integrated(model, x, 5)


def large_images() -> Iterator[Case]:
    model = photos.classifier("resnet18")
    for name, x in (("32 photos", photo(count=32)), ("1024×1024", photo(1024))):
        yield f"ResNet-18, {name}", model, beside_integrated(model, x, max(5, len(x)))


def sentence() -> Iterator[Case]:
    model = text.Sentiment()
    ids, mask = model.encode(text.sentences()[:1])
    arguments = {"target": model(ids, mask).argmax(dim=1), "additional_forward_args": mask}
    methods = {
        "LayerIntegratedGradients": attr.LayerIntegratedGradients,
        "layer class": LayerMaximalInvariantPerturbation,
    }
    calls = {
        name: partial(method(model, model.embedding).attribute, ids, **arguments)
        for name, method in methods.items()
    }
    yield "DistilBERT, one sentence", model, calls


def table() -> Iterator[Case]:
    trained = networks.train("digits")
    model = trained.model
    for n_rows in (1, 200, 1000, 10_000):
        x = trained.held_out.repeat(20, 1)[:n_rows]
        calls = beside_integrated(model, x)
        # Its time grows as the square of the batch, so it is given the rows 20 at a time.
        parts = [beside_integrated(model, part)["IntegratedGradients"] for part in x.split(20)]
        in_one_call = calls["IntegratedGradients"]
        calls["IntegratedGradients"] = lambda parts=parts: [part() for part in parts]
        if n_rows == 200:
            calls["IntegratedGradients, one call"] = in_one_call
            calls["KernelShap"] = partial(
                attr.KernelShap(model).attribute, x, target=model(x).argmax(1)
            )
        yield f"Digits, batch of {n_rows:,}", model, calls


def widths() -> Iterator[Case]:
    """Untrained networks: only their size matters here."""
    torch.manual_seed(0)
    for features, classes in ((64, 2), (64, 2100), (64, 21_000), (10_000, 10), (100_000, 10)):
        model = nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, classes)).eval()
        name = f"8 rows, {features:,} features, {classes:,} classes"
        yield name, model, beside_integrated(model, torch.randn(8, features))


def tools() -> Iterator[Case]:
    model, x = photos.classifier("resnet18"), photo()
    target = model(x).argmax(dim=1)
    methods = {
        "IntegratedGradients": (attr.IntegratedGradients(model), {"internal_batch_size": 5}),
        "ours": (MIP(model), {"feature_mask": patch_mask(x)}),
    }
    tunnel, sensitivity = {}, {}
    for name, (method, own) in methods.items():
        own = {"target": target, **own}
        tunnel[name] = partial(attr.NoiseTunnel(method).attribute, x, stdevs=0.02, **own)
        sensitivity[name] = partial(
            sensitivity_max, method.attribute, x, n_perturb_samples=4, **own
        )
    yield "NoiseTunnel, ResNet-18", model, tunnel
    yield "sensitivity_max, ResNet-18", model, sensitivity
    curve = {
        "ten forward passes": torch.no_grad()(lambda: [model(x) for _ in range(10)]),
        "masking_curve": partial(masking_curve, model, x, torch.rand_like(x[:, :1])),
    }
    yield "masking_curve, ResNet-18", model, curve


def paper() -> Iterator[Case]:
    """Every class is timed at one point. The paper's ten points cost ten times that."""
    model, x = photos.classifier("vgg16"), photo()
    run = partial(MIP(model).attribute, x, None, patch_mask(x, 8, per_channel=True), **photos.PAPER)
    searched = partial(run, max_rivals=photos.PAPER_MAX_RIVALS)
    every = partial(run, n_samples=0, max_rivals=None)
    yield (
        "VGG16, paper's setting",
        model,
        {"every class, one point": every, "search, ten points": searched},
    )


def memory() -> Iterator[Case]:
    mip, x = MIP(photos.classifier("resnet18")), photo(count=8)
    run = partial(mip.attribute, feature_mask=patch_mask(x))
    calls = {
        "one photo": partial(run, x[:1]),
        "eight photos": partial(run, x),
        "n_samples=90": partial(run, x[:1], n_samples=90),
    }
    yield "Memory, ResNet-18", mip.forward_func, calls
    trained = networks.train("digits")
    x = trained.held_out.repeat(200, 1)
    calls = {f"{n:,} rows": partial(MIP(trained.model).attribute, x[:n]) for n in (10**4, 10**5)}
    yield "Memory, digits", trained.model, calls


def growth_over_calls() -> float:
    trained = networks.train("digits")
    sizes = []
    for n_calls in (50, 1000):
        for _ in range(n_calls):
            MIP(trained.model).explain(trained.held_out[:1])
        sizes.append(resident_megabytes())
    return sizes[1] - sizes[0]


GROUPS = {
    group.__name__: group
    for group in (one_photo, sentence, table, widths, tools, large_images, paper, memory)
}


def rows_of(group: Callable[[], Iterator[Case]]) -> list[list[str]]:
    rows = []
    for case, model, calls in group():
        found = compare(model, calls)
        first = next(iter(found.values()))["seconds"]
        for index, (name, own) in enumerate(found.items()):
            rows.append(
                [
                    "" if index else case,
                    name,
                    f"{own['forward']:,.0f} / {own['backward']:,.0f}",
                    f"{own['seconds']:.3g}",
                    f"{own['seconds'] / first:.3g}",
                    f"{own['outside']:.0%}",
                    f"{own['megabytes']:.0f}",
                ]
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="captum")
    print(f"torch {torch.__version__}, CPU, {torch.get_num_threads()} threads")
    found = [
        stored(f"speed/{source_hash()}/{name}", partial(rows_of, GROUPS[name]))
        for name in args.groups
    ]
    header = ["Case", "Call", "Forward / backward", "Seconds", "Ratio", "Outside model", "Peak MB"]
    print_table(header, [row for rows in found for row in rows])
    if "memory" in args.groups:
        print(f"Resident memory grew by {growth_over_calls():.1f} MB over 1,000 calls.")


if __name__ == "__main__":
    main()
