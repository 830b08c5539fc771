"""Boxes that hold on the real model: proved where they can be, and otherwise tested."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes.alone import alone
from captum_mip._boxes.boxes import Boxes, Facts
from captum_mip._boxes.delta import holding_delta
from captum_mip._boxes.outside import with_counterexamples
from captum_mip._boxes.plan import Settings, check_size
from captum_mip._boxes.proved import Prover
from captum_mip._boxes.sampled import sample_boxes
from captum_mip._boxes.tested import Tester, schedule
from captum_mip._rows.bounds.network import Capturer, Network
from captum_mip._rows.bounds.operations import UnprovableError
from captum_mip._rows.probe import Probe
from captum_mip._rows.tangents import POOLED

# Values in the bounds or the points of the examples that are worked on together.
_VALUES_AT_ONCE = 2**22
# With arguments of its own, each example has a network of its own.
_NETWORKS_AT_ONCE = 256


def holding_boxes(
    probe: Probe, settings: Settings, capturer: Capturer | None, backend: lp.Solver
) -> Boxes:
    """For examples whose margins are non-negative. Without a ``capturer``, none is proved."""
    check_size(probe.region.groups.count, min(probe.n_rivals, schedule(probe).rows))
    delta = (
        holding_delta(probe)
        if settings.delta is None
        else probe.region.x.new_full((1, 1), settings.delta)
    )
    probe = replace(probe, region=replace(probe.region, delta=delta.expand(len(probe.margins), 1)))
    unasked = (
        'refine="tested" asked for none.' if probe.model.gradients else "The model is only called."
    )
    reasons = dict.fromkeys(range(len(probe.margins)), unasked)
    parts: list[Boxes] = []
    if capturer is not None:
        for some in torch.arange(len(reasons)).split(_NETWORKS_AT_ONCE):
            parts += _proved(probe, some.tolist(), capturer, backend, settings.seed, reasons)
    if not probe.model.gradients:
        return _sampled(probe, parts, reasons, settings.seed)
    rows = probe.region.x.shape[1] * min(probe.n_rivals, 1024)
    size = max(1, _VALUES_AT_ONCE // (schedule(probe).again.starts * probe.model.cost // 8 + rows))
    for some in torch.tensor([*reasons]).split(size) if reasons else ():
        parts.append(
            _tested(probe.take(some), backend, settings.seed, [reasons[i] for i in some.tolist()])
        )
    return Boxes.joined(parts)


def _sampled(probe: Probe, proved: list[Boxes], reasons: dict[int, str], seed: int) -> Boxes:
    """``proved``, and a sampled box for each example that has a reason against a proof."""
    parts, limits = list(proved), alone(probe)
    some = torch.tensor([*reasons], dtype=torch.long)
    boxes = sample_boxes(probe.take(some), limits[some], seed)
    if reasons:
        region = probe.region.take(some)
        widths = torch.stack([box.widths for box in boxes])
        facts = [
            Facts("sampled", total, (s.rival,) if s.rival >= 0 else (), True, 0.0, reason, s.rival)
            for s, total, reason in zip(
                boxes, widths.sum(dim=1).tolist(), reasons.values(), strict=True
            )
        ]
        met = torch.cat([box.counterexample for box in boxes]).to(region.x)
        parts.append(Boxes.of(region.examples, *region.corners(widths.to(region.x)), facts, met))
    lower, upper = probe.region.corners(limits)
    return replace(Boxes.joined(parts), alone_lower=lower, alone_upper=upper)


def _proved(
    probe: Probe,
    indices: list[int],
    capturer: Capturer,
    backend: lp.Solver,
    seed: int,
    reasons: dict[int, str],
) -> Iterator[Boxes]:
    """The boxes that can be proved, whose examples leave ``reasons``. The others get theirs."""
    alike: dict[object, dict[int, Network]] = defaultdict(dict)
    ones = (probe.take(slice(index, index + 1)) for index in indices)
    captured = capturer((partial(_margins, one), one.region.x) for one in ones)
    for index in indices:
        try:
            network = next(captured)
        except UnprovableError as error:
            # What is in the way of one example's proof is in the way of the others' too.
            reasons.update(dict.fromkeys(range(index, indices[-1] + 1), str(error)))
            break
        alike[network.layers][index] = network
    for networks in alike.values():
        per_example = next(iter(networks.values())).size(probe.region.x.shape[1])
        for some in torch.tensor([*networks]).split(max(1, _VALUES_AT_ONCE // per_example)):
            own = [networks[index] for index in some.tolist()]
            boxes, failures = _prove(probe.take(some), own, backend, seed)
            for index, failure in zip(some.tolist(), failures, strict=True):
                if failure is None:
                    del reasons[index]
                else:
                    reasons[index] = failure
            if boxes is not None:
                yield boxes


def _margins(probe: Probe, x: Tensor) -> Tensor:
    return probe.forward(x[None])[0, 0]


def _prove(
    probe: Probe, networks: list[Network], backend: lp.Solver, seed: int
) -> tuple[Boxes | None, list[str | None]]:
    region, x = probe.region.to(torch.float64), probe.region.x
    prover = Prover(networks, region, probe.function.reading.blur, backend)
    widths, binding, is_proved = prover.run()
    lower, upper = (probe.model.layout.inwards(c, region.x).to(x) for c in region.corners(widths))
    # Code outside torch's operations leaves no trace on the tape, so the network is checked.
    point = upper if region.choices is None else upper.where(region.choices < 0, x)
    bound = prover.at(point.cpu().double() - region.x)
    real = probe.margins_at(point[None])[0].cpu().double()
    is_faithful = ((real >= bound - 1e-6 * bound.abs()) | bound.isposinf()).all(dim=1)
    failures = [
        "A margin at the input is within the model's rounding of zero."
        if not proved
        else "The model computes more than torch's operations show."
        if not faithful
        else None
        for proved, faithful in zip(is_proved.tolist(), is_faithful.tolist(), strict=True)
    ]
    kept = is_proved & is_faithful
    if not kept.any():
        return None, failures
    facts = [
        Facts("proved", float(own.sum()), tuple(binds.nonzero()[:, 0].tolist()), exact=True)
        for own, binds in zip(widths[kept], binding[kept], strict=True)
    ]
    return with_counterexamples(
        probe.take(kept), widths[kept].to(x), lower[kept], upper[kept], facts, None, seed
    ), failures


def _tested(probe: Probe, backend: lp.Solver, seed: int, reasons: list[str]) -> Boxes:
    plan = schedule(probe)
    widths, finds = Tester(probe, backend, seed).run()
    near = finds.rivals.where(finds.shares < plan.reserve + 0.25, POOLED).T.tolist()
    exact = probe.n_rivals <= plan.thorough[0].rivals
    facts = [
        Facts("tested", total, tuple(sorted(set(rivals) - {POOLED})), exact, reason=reason)
        for total, rivals, reason in zip(widths.sum(dim=1).tolist(), near, reasons, strict=True)
    ]
    return with_counterexamples(probe, widths, *probe.region.corners(widths), facts, finds, seed)
