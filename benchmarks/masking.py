"""The paper's experiment on a folder of photos: how often masking changes the class.

Each photo's result is stored, so a run can be resumed. The package's own results are
stored under a hash of its source: after a change, a rerun computes only those.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn
from torchvision.transforms.functional import gaussian_blur
from tqdm import tqdm

from benchmarks import methods, photos
from benchmarks.results import RESULTS, PassCounter, paired, print_table, source_hash, stored
from captum_mip.metrics import masking_curve
from captum_mip.plots import plot_curves

TESTS = ("grey", "blur", "reverse")


def main() -> None:
    args = _parse()
    exact = photos.classifier(args.model)
    model = photos.BFloat16(exact).eval() if args.bfloat16 else exact
    paths = photos.photo_paths(args)
    prefix = f"masking/{args.model}{'-bfloat16' * args.bfloat16}"
    curves: dict[str, dict[str, Tensor]] = {}
    costs = {}
    for name in args.methods:
        explained = exact if name in methods.NEED_FLOAT32 else model
        key = f"{prefix}/{name}" + f"-{source_hash()}" * name.startswith("ours")
        try:
            results = [
                stored(
                    f"{key}/{'-'.join(args.tests)}/{path.name}",
                    partial(_run, name, explained, model, path, args.tests),
                )
                for path in tqdm(paths, name, leave=False)
            ]
        except methods.UnsupportedError as reason:
            print(f"{name} cannot run on {args.model}: {reason}.")
            continue
        curves[name] = {test: torch.cat([each[test] for each in results]) for test in args.tests}
        costs[name] = _cost(name, exact, paths[0]) if args.costs else ("", "", "")
    _report(args, curves, costs)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_folder_arguments(parser, count=None)
    parser.add_argument("--model", choices=photos.MODELS, default="resnet18")
    everything = [name for name in methods.METHODS if not name[-1].isdigit()]
    parser.add_argument("--methods", nargs="+", choices=methods.METHODS, default=everything)
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS)
    parser.add_argument("--bfloat16", action="store_true", help="run the model in bfloat16")
    parser.add_argument("--costs", action="store_true", help="also time each method, in float32")
    return parser.parse_args()


def _run(
    name: str, explained: nn.Module, model: nn.Module, path: Path, tests: list[str]
) -> dict[str, Tensor]:
    x = photos.load_photo(path)
    with torch.no_grad():
        target = int(model(x).argmax())
    scores = methods.pixel_scores(name, explained, x, target)
    return {
        test: masking_curve(
            model,
            x,
            scores,
            fill=gaussian_blur(x, 61, 10.0) if test == "blur" else methods.GREY,
            highest_first=test == "reverse",
            internal_batch_size=5,
        )
        for test in tests
    }


def _cost(name: str, model: nn.Module, path: Path) -> tuple[int, int, str]:
    x = photos.load_photo(path)
    target = int(model(x).argmax())
    with PassCounter(model) as counter:
        start = time.perf_counter()
        methods.pixel_scores(name, model, x, target)
        seconds = time.perf_counter() - start
    return counter.forward, counter.backward, f"{seconds:.2f}"


def _report(
    args: argparse.Namespace, curves: dict[str, dict[str, Tensor]], costs: dict[str, tuple]
) -> None:
    means = {
        name: {test: changed.double().mean(dim=1) for test, changed in tests.items()}
        for name, tests in curves.items()
    }
    first = next(iter(means.values()))
    print(f"{args.model}, {len(first[args.tests[0]])} photos; differences are from the first row.")
    print_table(
        ["Method", *args.tests, "Forward", "Backward", "Seconds"],
        [
            [name, *(paired(own[test], first[test]) for test in args.tests), *costs[name]]
            for name, own in means.items()
        ],
    )
    for test in args.tests:
        _, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
        plot_curves({name: tests[test] for name, tests in curves.items()}, ax=ax)
        ax.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
        ax.set_title(f"{args.model}, {test}")
        plt.savefig(RESULTS / f"masking-{args.model}-{test}.png", dpi=90)
    if args.costs:
        _, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
        for name, own in means.items():
            point = float(costs[name][2]), float(own[args.tests[0]].mean())
            marker, lift = ("ko", -14) if name.startswith("ours") else ("kx", 8)
            ax.plot(*point, marker)
            ax.annotate(name, point, (0, lift), textcoords="offset points", size=8, ha="center")
        ax.set(xscale="log", xlabel="Seconds per photo", ylabel=f"Class changes, {args.tests[0]}")
        ax.margins(0.2)
        plt.savefig(RESULTS / f"cost-{args.model}.png", dpi=90)


if __name__ == "__main__":
    main()
