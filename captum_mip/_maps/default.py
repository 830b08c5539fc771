"""The default map: which course each example takes."""

from dataclasses import replace

import torch
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._boxes.plan import Settings
from captum_mip._maps.around import Around
from captum_mip._maps.line import Line
from captum_mip._maps.path import Path, path_points
from captum_mip._maps.towards import Towards
from captum_mip._region import Region
from captum_mip._region.sizes import default_reach
from captum_mip._rows.probe import Probe


def path_scores(probe: Probe, settings: Settings, backend: lp.Solver) -> Tensor:
    """[examples, features]."""
    region, n_points = probe.region, path_points(probe, settings)
    settings = replace(settings, n_samples=0 if settings.n_samples == 0 else n_points)
    has_size = region.scale is not None or settings.delta is not None
    if region.baselines is None and (has_size or settings.signed):
        return _around(probe, settings, backend)
    # An example that the default baselines would not move gets the region around it.
    is_still = torch.zeros(1, dtype=torch.bool) if settings.has_baselines else _is_still(region)
    if not is_still.any():
        if region.is_table and region.baselines is None:
            region = replace(region, baselines=torch.zeros_like(region.x[:1, None]))
        course = (Line if settings.is_straight else Towards)(
            region, settings, probe.model.gradients
        )
        return Path(probe, course, settings, backend).scores()
    scores = torch.empty_like(region.x)
    scores[is_still] = _around(probe.take(is_still), settings, backend)
    if not is_still.all():
        scores[~is_still] = path_scores(probe.take(~is_still), settings, backend)
    return scores


def _is_still(region: Region) -> Tensor:
    """[examples], on the CPU: constant images and signals, and what equals its baseline."""
    if region.baselines is not None:
        return (region.baselines == region.x[:, None]).flatten(1).all(dim=1).cpu()
    parts = zip(
        region.x.split([shape.numel() for shape in region.shapes], 1), region.shapes, strict=True
    )
    same = [part == (part[:, :1] if len(shape) > 1 else 0) for part, shape in parts]
    return torch.cat(same, dim=1).all(dim=1).cpu()


def _around(probe: Probe, settings: Settings, backend: lp.Solver) -> Tensor:
    region = probe.region
    if settings.delta is None:
        delta = default_reach(region)
    else:
        delta = torch.full_like(region.x[:, :1], settings.delta)
    region, gradients = replace(region, delta=delta, baselines=None), probe.model.gradients
    if region.whole is None:
        return Path(probe, Around(region, settings, gradients), settings, backend).scores()
    # Integers can only be swapped, here with the region's two ends.
    region = replace(region, baselines=torch.stack(region.corners(region.caps), dim=1))
    return Path(probe, Towards(region, settings, gradients), settings, backend).scores()
