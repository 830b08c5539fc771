"""Confirm or refute refined boxes exactly, by a mixed-integer program in HiGHS."""

import argparse

import highspy
import numpy as np
from torch import Tensor, nn

from benchmarks.results import print_table
from captum_mip import MaximalInvariantPerturbation
from tests import networks


def lowest_margin(model: nn.Module, lower: Tensor, upper: Tensor, own: int, rival: int) -> float:
    """The minimum of f_own − f_rival over a box, with one binary variable per undecided ReLU."""
    highs = highspy.Highs()
    highs.silent()
    low, high = lower.double().numpy(), upper.double().numpy()
    values = [highs.addVariable(a, b) for a, b in zip(low, high, strict=True)]
    for layer in model.children():
        if isinstance(layer, nn.ReLU):
            values = [_relu(highs, *each) for each in zip(values, low, high, strict=True)]
            low, high = low.clip(min=0), high.clip(min=0)
            continue
        weight, bias = (p.detach().double().numpy() for p in (layer.weight, layer.bias))
        # Weight decay leaves weights that HiGHS refuses as too small. They move no margin by 1e-6.
        weight = np.where(np.abs(weight) < 1e-8, 0, weight)
        values = [
            highs.qsum(w * value for w, value in zip(row, values, strict=True)) + b
            for row, b in zip(weight, bias, strict=True)
        ]
        centre, radius = weight @ (low + high) / 2 + bias, np.abs(weight) @ (high - low) / 2
        low, high = centre - radius, centre + radius
    highs.minimize(values[own] - values[rival])
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise RuntimeError(f"HiGHS ended with {highs.getModelStatus()}.")
    return highs.getObjectiveValue()


def _relu(highs: highspy.Highs, value: object, low: float, high: float) -> object:
    output = highs.addVariable(0, max(high, 0))
    if low >= -1e-8:
        highs.addConstr(output == value)
    elif high > 1e-8:
        active = highs.addBinary()
        highs.addConstrs(
            output >= value, output <= value - low * (1 - active), output <= high * active
        )
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40)
    args = parser.parse_args()
    rows = []
    for name in ("iris", "wine", "breast-cancer"):
        trained = networks.train(name, hidden=(16, 8))
        model, x = trained.model, trained.held_out[: args.rows]
        classes = set(range(model(x).shape[1]))
        proved = []
        for refine in (False, True):
            found = MaximalInvariantPerturbation(model).explain(x, delta=1.5, refine=refine)
            boxes = zip(found.lower, found.upper, found.target.tolist(), strict=True)
            proved.append(
                sum(
                    all(lowest_margin(model, *box, rival) > -1e-5 for rival in classes - {box[2]})
                    for box in boxes
                )
            )
        rows.append([name, len(x), *proved])
    print_table(["Table", "Rows", "Linearised boxes proved", "Refined boxes proved"], rows)


if __name__ == "__main__":
    main()
