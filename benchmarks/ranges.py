"""Refined boxes on tables: how often a separate search breaks them, and how wide they are."""

import argparse
import math
import time

import torch
from torch import Tensor, nn

from benchmarks.results import print_table
from captum_mip import MaximalInvariantPerturbation
from tests import networks
from tests.breaking import breaks, surviving_share

HEADER = [
    "Table",
    "δ",
    "Rows",
    "Linearised broken",
    "Refined broken",
    "× uniform",
    "× shrunk",
    "s/row",
]


def measure(model: nn.Module, x: Tensor, delta: float | None) -> dict[str, Tensor]:
    mip = MaximalInvariantPerturbation(model)
    start = time.perf_counter()
    refined = mip.explain(x, delta=delta, refine=True)
    seconds = (time.perf_counter() - start) / len(x)
    hard = mip.explain(x, delta=delta, n_samples=0, penalty=math.inf, max_rivals=None)
    # The default δ is the widest side of a box that may break the margin at no cost.
    free = mip.explain(x, delta=delta, penalty=1e-12)
    cube = surviving_share(model, x, free.lower, free.upper) * (free.upper - free.lower)
    shrunk = surviving_share(model, x, hard.lower, hard.upper) * (hard.upper - hard.lower)
    width = (refined.upper - refined.lower).mean(dim=1)
    return {
        "linearised": breaks(model, x, hard.lower, hard.upper),
        "refined": breaks(model, x, refined.lower, refined.upper),
        "uniform": width / cube.mean(dim=1),
        "shrunk": width / shrunk.mean(dim=1),
        "seconds": torch.tensor([seconds]),
    }


def summary(found: dict[str, Tensor]) -> list[object]:
    return [
        len(found["refined"]),
        *(int(found[box].sum()) for box in ("linearised", "refined")),
        *(f"{found[other].quantile(0.5):.2f}" for other in ("uniform", "shrunk")),
        f"{found['seconds'].mean():.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="of the split and the weights")
    parser.add_argument("--deltas", nargs="+", default=["1.5", "default"])
    args = parser.parse_args()
    trained = {
        name: networks.train(name, seed=args.seed) for name in ("breast-cancer", "wine", "digits")
    }
    rows = []
    for text in args.deltas:
        delta = None if text == "default" else float(text)
        found = {
            name: measure(t.model, t.held_out[: args.rows], delta) for name, t in trained.items()
        }
        found["all"] = {
            key: torch.cat([each[key] for each in found.values()]) for key in found["wine"]
        }
        rows += [[name, text, *summary(each)] for name, each in found.items()]
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
