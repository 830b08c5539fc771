"""The paper's experiment, for any model and any attribution."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from captum_mip._api import options
from captum_mip._api.features import (
    Features,
    broadcast_option,
    check_inputs,
    check_replacement,
    in_blocks,
)
from captum_mip._api.meaning import Keep, Meaning, Output
from captum_mip._api.question import ask
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target
from captum_mip._checks import as_tensor, flag, require_finite
from captum_mip._model.guard import evaluating
from captum_mip._region import Layout, Tensors
from captum_mip._rows.probe import Probe
from captum_mip._rows.question import Question

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def masking_curve(
    forward_func: Callable[..., Any],
    inputs: Tensor | tuple[Tensor, ...],
    attributions: Tensor | tuple[Tensor, ...],
    shares: Sequence[float] | Tensor = SHARES,
    fill: options.PerFeature = 0.5,
    *,
    highest_first: bool = False,
    seed: int = 0,
    additional_forward_args: Any = None,
    internal_batch_size: int | None = None,
    show_progress: bool = False,
    target: Target = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    class_dim: int | None = None,
    keep: Keep = None,
    output: Output = None,
) -> Tensor:
    """Mask each share of the lowest-scored features, and see whether the class changes.

    A good map changes it seldom; with ``highest_first`` it changes it often.

    Args:
        forward_func: The model. It need not be differentiable.
        inputs: A tensor or a tuple of them, with one example per row. Token ids will do.
        attributions: Scores that broadcast to the inputs, ranked as they are: take
            ``abs()`` of a signed map first. Each score is one feature, so a map of shape
            ``(N, 1, H, W)`` masks whole pixels.
        shares: Each masks ``round(share × features)`` features of every example.
        fill: What a masked feature becomes: a number, or a tensor that broadcasts to the
            inputs. The default is the paper's grey, for images in [0, 1].
        highest_first: Mask the highest-scored features instead.
        seed: Seeds the order of tied scores, which is the same for every example.
        additional_forward_args: As in ``attribute``, as are ``internal_batch_size`` and
            ``show_progress``.
        target: Which output to watch where there are several: a column, or a position.
            A change is always one from the class that the unmasked input gets.
        threshold: As in the explainer's constructor, as are ``tolerance``, ``class_dim``,
            ``keep`` and ``output``. The test is about classes, so one raw output is a logit.

    Returns:
        Booleans of shape ``(examples, shares)``. Their mean over examples is the curve.

    Example:
        >>> x, scores = torch.tensor([[3.0, 1.0]]), torch.tensor([[0.9, 0.1]])
        >>> masking_curve(lambda x: x, x, scores, shares=[0.5], fill=0, highest_first=True)
        tensor([[True]])
    """
    tensors = check_inputs(inputs, allow_integers=True)
    maps = _check_maps(attributions, tensors)
    fills = broadcast_option("fill", fill, tensors, missing=None)
    for part, like in zip(fills, tensors, strict=True):
        require_finite("The input", like)
        check_replacement("fill", part, like)
    levels = _check_shares(shares)
    sign = -1 if flag("highest_first", highest_first) else 1
    seed = options.seed(seed)
    meaning = Meaning.checked(threshold, tolerance, class_dim, keep, output, gradients=False)
    passed = options.Options(
        additional_forward_args=additional_forward_args, internal_batch_size=internal_batch_size
    )
    shown = flag("show_progress", show_progress)

    def answer(question: Question) -> Tensor:
        model, layout = question.reading.model, question.reading.model.layout
        ranker = _Ranker(maps, layout, sign, torch.Generator().manual_seed(seed))
        counts = (levels * ranker.n_features).round().long().to(layout.device)
        changed = []
        with torch.no_grad():
            for region in in_blocks(Features(), layout, model.points_per_pass, shown):
                some = slice(int(region.examples[0]), int(region.examples[-1]) + 1)
                probe = Probe.start(question, region)
                changed.append(_changes(probe, ranker(some), layout.flatten(fills, some), counts))
        return torch.cat(changed)

    with evaluating(forward_func):
        return ask(Subject(forward_func, tensors), meaning, target, passed, "logit", answer)


def _changes(probe: Probe, ranks: Tensor, fill: Tensor, counts: Tensor) -> Tensor:
    """[examples, shares]: whether masking the first ``counts`` features changes the class."""
    winners = []
    for run in probe.passes(range(len(counts))):
        masked = ranks < counts[list(run), None, None]
        margins = probe.forward(torch.where(masked, fill, probe.region.x))
        probe.check(margins, " on a masked input")
        winners.append(_winner(margins))
    return (torch.cat(winners) != _winner(probe.margins)).T


def _winner(margins: Tensor) -> Tensor:
    """The rival that leads in [..., rivals], or −1 where the condition holds."""
    lowest, rival = margins.min(dim=-1)
    return rival.where(lowest < 0, -1)


class _Ranker:
    """Ranks each example's scores, and gives every input value the rank of its score."""

    def __init__(
        self, maps: Tensors, layout: Layout, sign: int, generator: torch.Generator
    ) -> None:
        self._inputs, self._scores, self._sign = layout, Layout(maps, layout.whole), sign
        self.n_features = sum(self._scores.sizes)
        self._shuffle = torch.randperm(self.n_features, generator=generator)

    def __call__(self, examples: slice) -> Tensor:
        # On the CPU, as scores may be of a type that the inputs' device lacks.
        scores = self._scores.flatten(self._scores.inputs, examples).cpu()
        order = self._shuffle[(self._sign * scores[:, self._shuffle]).argsort(dim=1, stable=True)]
        ranks = order.argsort(dim=1).split(self._scores.sizes, dim=1)
        lead = slice(0 if self._inputs.whole else 1, None)
        spread = [
            part.reshape(len(part), *own.shape[lead])
            .expand(-1, *like.shape[lead])
            .reshape(len(part), -1)
            for part, own, like in zip(ranks, self._scores.inputs, self._inputs.inputs, strict=True)
        ]
        return torch.cat(spread, dim=1).to(self._inputs.device)


def _check_maps(attributions: object, inputs: Tensors) -> Tensors:
    """The maps at the inputs' rank and batch size, with their other dimensions of 1 kept."""
    broadcast_option("attributions", attributions, inputs, missing=None)
    maps = []
    entries = attributions if isinstance(attributions, tuple) else (attributions,)
    for entry, like in zip(entries, inputs, strict=True):
        scores = as_tensor("attributions", entry)
        if scores.dim() != like.dim() or len(scores) not in (1, len(like)):
            raise ValueError(
                f"attributions must have the dimensions and examples of inputs of shape "
                f"{tuple(like.shape)}; found {tuple(scores.shape)}. Sum with keepdim=True."
            )
        require_finite("attributions", scores)
        maps.append(scores.expand(len(like), *scores.shape[1:]))
    return tuple(maps)


def _check_shares(shares: object) -> Tensor:
    levels = as_tensor("shares", shares).cpu().double().flatten()
    if not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"shares must be numbers between 0 and 1; found {levels.tolist()}.")
    return levels
