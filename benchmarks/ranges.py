"""Proved boxes on tables and on two verification benchmarks: their widths, cost and truth."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import release
from benchmarks.results import print_table, stored
from captum_mip import MaximalInvariantPerturbation
from tests import networks
from tests.breaking import breaks, lowest_margin, uniform_radius

TABLES = ("breast-cancer", "wine", "digits")
HEADER = [
    "Data",
    "Boxes",
    "Proved",
    "Broken",
    "Geometric mean",
    "Narrowest",
    "Mean width",
    "Seconds",
]


def measure(name: str, model: nn.Module, x: Tensor, delta: float, is_table: bool) -> Tensor:
    """For each box, the columns of ``HEADER`` from the third on."""
    mip = MaximalInvariantPerturbation(model)
    mip.attribute(x[:1])  # Warms up.
    start = time.perf_counter()
    found = mip.explain(x, delta=delta)
    seconds = (time.perf_counter() - start) / len(x)
    sides = torch.cat([x - found.lower, found.upper - x], dim=1).flatten(1)
    uniform = stored(f"ranges/uniform/{name}-{len(x)}", lambda: uniform_radius(model, x, delta))

    def released() -> Tensor:
        old = (
            release.package()
            .MaximalInvariantPerturbation(model)
            .explain(x, delta=delta, refine=True)
        )
        return (old.upper - old.lower).mean(dim=1)

    columns = [
        torch.tensor([kind == "proved" for kind in found.guarantee]),
        breaks(model, x, found.lower, found.upper),
        sides.log().mean(dim=1).exp() / uniform,
        sides.amin(dim=1) / uniform,
        2
        * sides.mean(dim=1)
        / (stored(f"ranges/0.1.0/{name}-{len(x)}", released) if is_table else torch.nan),
        torch.full_like(uniform, seconds),
    ]
    return torch.stack([column.float() for column in columns], dim=1)


def summary(name: str, found: Tensor) -> list[object]:
    medians = (f"{value:.3g}" for value in found[:, 2:].quantile(0.5, dim=0))
    least = f"{found[:, 2].min():.3g} / {found[:, 3].min():.3g}"
    return [name, len(found), *found[:, :2].sum(dim=0).int().tolist(), *medians, least]


def load_chain(path: Path) -> nn.Sequential:
    """An ONNX file whose nodes form one chain."""
    import onnx2torch

    parts = onnx2torch.convert(str(path)).children()
    return nn.Sequential(*(part for part in parts if type(part) is not nn.Module)).eval()


def exact_check(seed: int, count: int) -> None:
    """Decide each box by a mixed-integer program, on networks small enough for that."""
    rows = []
    for name in ("iris", "wine", "breast-cancer"):
        trained = networks.train(name, hidden=(16, 8), seed=seed)
        model, x = trained.model, trained.held_out[:count]
        classes, refuted = set(range(model(x).shape[1])), []
        for refine in (None, "tested", False):
            found = MaximalInvariantPerturbation(model).explain(x, delta=1.5, refine=refine)
            boxes = zip(found.lower, found.upper, found.target.tolist(), strict=True)
            refuted.append(
                sum(
                    any(lowest_margin(model, *b, j) < -1e-6 for j in classes - {b[2]})
                    for b in boxes
                )
            )
        rows.append([name, len(x), *refuted])
    print_table(["Refuted", "Boxes", "Proved", "Tested", "Linearised"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=Path, help="a folder with NAME.onnx and NAME_inputs.npy")
    parser.add_argument("--exact", action="store_true", help="only the mixed-integer check")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="of the split and the weights")
    args = parser.parse_args()
    if args.exact:
        return exact_check(args.seed, args.count)
    found = {}
    for path in sorted(args.networks.glob("*.onnx")) if args.networks else ():
        x = torch.from_numpy(np.load(path.with_name(f"{path.stem}_inputs.npy")))[: args.count]
        found[path.stem] = measure(path.stem, load_chain(path), x, 1.0, is_table=False)
    if not args.networks:
        for name in TABLES:
            trained = networks.train(name, seed=args.seed)
            x = trained.held_out[: args.count]
            found[name] = measure(f"{name}-{args.seed}", trained.model, x, 1.5, is_table=True)
        found["all"] = torch.cat(list(found.values()))
    print_table([*HEADER, "Least of the two ratios"], [summary(*each) for each in found.items()])


if __name__ == "__main__":
    main()
