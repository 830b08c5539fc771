"""Judges of boxes that share no code with the package: a search, CROWN and an exact check."""

import copy

import highspy
import numpy as np
import torch
from torch import Tensor, nn


def breaks(
    model: nn.Module,
    x: Tensor,
    lower: Tensor,
    upper: Tensor,
    steps: int = 100,
    restarts: int = 6,
    max_rivals: int | None = None,
) -> Tensor:
    """Per row, whether sign ascent with momentum finds another class, aiming at each rival."""
    generator = torch.Generator().manual_seed(20_240_607)
    with torch.no_grad():
        ranking = model(x).argsort(dim=1, descending=True)
    rivals = ranking[:, 1:][:, :max_rivals].repeat(1, restarts)
    own, lower, upper = (
        t.repeat_interleave(rivals.shape[1], 0) for t in (ranking[:, :1], lower, upper)
    )
    place = torch.rand(lower.shape, generator=generator)
    velocity, broken = torch.zeros_like(place), torch.zeros(len(place), dtype=torch.bool)
    for step in range(steps + 1):
        logits = model(lower + place.requires_grad_() * (upper - lower))
        broken |= logits.argmax(dim=1) != own[:, 0]
        if broken.view(len(x), -1).any(dim=1).all():
            break
        lead = logits.gather(1, rivals.view(-1, 1)) - logits.gather(1, own)
        velocity = 0.5 * velocity + torch.autograd.grad(lead.sum(), place)[0]
        place = (place.detach() + (0.25 * (1 - step / steps) + 0.01) * velocity.sign()).clamp(0, 1)
    return broken.view(len(x), -1).any(dim=1)


@torch.no_grad()
def uniform_radius(model: nn.Module, x: Tensor, most: float) -> Tensor:
    """Per example, the largest uniform box that plain CROWN proves for a chain of layers."""
    radii = []
    for point in x.double():
        maps, own = _as_matrices(model, point), int(model(point[None].float()).argmax())
        weight, bias = maps[-1]
        maps[-1] = weight[own] - weight, bias[own] - bias
        low, high = 0.0, 2 * most
        for _ in range(16):
            radius = (low + high) / 2
            holds = _crown(maps, point.flatten(), radius).min() >= 0
            low, high = (radius, high) if holds else (low, radius)
        radii.append(min(low, most))
    return torch.tensor(radii)


def _as_matrices(model: nn.Module, point: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The affine maps between the ReLUs of a sequence."""
    maps, pending, shape = [], [], point.shape
    for layer in (*copy.deepcopy(model).double().children(), nn.ReLU()):
        if not isinstance(layer, nn.ReLU):
            pending.append(layer)
            continue
        probes = torch.cat([torch.zeros(1, shape.numel()), torch.eye(shape.numel())]).double()
        found = nn.Sequential(*pending)(probes.view(-1, *shape))
        pending, shape = [], found.shape[1:]
        maps.append(((found[1:] - found[0]).flatten(1).T, found[0].flatten()))
    return maps


def _crown(maps: list[tuple[Tensor, Tensor]], x: Tensor, radius: float) -> Tensor:
    """Lower bounds of the last map, with the usual lower slope of 0 or 1."""
    lines: list[tuple[Tensor, Tensor, Tensor]] = []
    for weight, bias in maps:
        rows, limits = torch.cat([weight, -weight]), torch.cat([bias, -bias])
        for (lower, upper, offset), (inner, shift) in reversed(
            list(zip(lines, maps, strict=False))
        ):
            limits = limits + rows.clamp_max(0) @ offset
            rows = rows.clamp_min(0) * lower + rows.clamp_max(0) * upper
            rows, limits = rows @ inner, limits + rows @ shift
        low, high = (limits + rows @ x - radius * rows.abs().sum(dim=1)).chunk(2)
        top, bottom = (-high).relu(), low.clamp_max(0)
        slope = top / (top - bottom).clamp_min(1e-12)
        lines.append(((top > -bottom).double(), slope, -slope * bottom))
    return low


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
