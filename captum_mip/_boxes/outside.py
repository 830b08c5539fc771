"""A counterexample from just outside a box."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_mip._boxes.attack import Attacker, Finds
from captum_mip._boxes.boxes import Boxes, Facts
from captum_mip._boxes.tested import schedule
from captum_mip._rows.probe import Probe


def with_counterexamples(
    probe: Probe,
    widths: Tensor,
    lower: Tensor,
    upper: Tensor,
    facts: list[Facts],
    known: Finds | None,
    seed: int,
) -> Boxes:
    """The boxes with a counterexample from just beyond each, which shows why it ends there."""
    plan, region = schedule(probe), probe.region
    if not probe.model.gradients:
        return Boxes.of(region.examples, lower, upper, facts)
    attacker = Attacker(probe, torch.Generator().manual_seed(seed))
    best = None
    for factor in plan.enlargements:
        wider = (factor * widths).where(widths > 0, region.caps * factor / 100).minimum(region.caps)
        finds = attacker.search(
            *region.corners(wider), plan.outside, known if plan.outside_from_finds else None
        )
        if best is not None:
            finds = replace(finds, shares=finds.shares.where(best.shares >= 0, 1))
        best = (finds + best).worst(1)
        if (best.shares < 0).all():
            break
    assert best is not None
    # Walk back towards the box, but stay clear of the boundary and of rounding.
    start = best.points.clamp(lower, upper)
    share = attacker.crossings(best, start, best.shares.clamp_min(-1) / 20, plan.halvings)[1]
    points = start.lerp(best.points, share[..., None])
    lowest, rivals = probe.margins_at(points)[0].min(dim=1)
    classes = rivals.where(lowest < 0, -1).tolist()
    facts = [replace(own, counterexample_class=c) for own, c in zip(facts, classes, strict=True)]
    met = points[0].where(lowest[:, None] < 0, torch.nan)
    return Boxes.of(region.examples, lower, upper, facts, met)
