"""A search for class changes in boxes that shares no code with the package's own."""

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


def surviving_share(model: nn.Module, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """[rows, 1]: by bisection, the largest share of each box that ``breaks`` leaves whole."""
    low, high = torch.zeros(len(x), 1), torch.full((len(x), 1), 2.0)
    for _ in range(11):
        share = ((low + high) / 2).clamp_max(1)
        broken = breaks(model, x, x.lerp(lower, share), x.lerp(upper, share))[:, None]
        low, high = torch.where(broken, low, share), torch.where(broken, share, high)
    return low
