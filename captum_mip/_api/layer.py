"""Captum's door: the attribution class over a layer's activations."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from captum.attr import LayerAttribution
from captum.log import log_usage
from torch import Tensor, nn
from typing_extensions import Unpack

from captum_mip import _lp as lp
from captum_mip._api.baselines import check_baselines
from captum_mip._api.explainer import Explainer, with_options
from captum_mip._api.explanation import Explanation
from captum_mip._api.features import check_inputs
from captum_mip._api.meaning import Keep, Meaning, Output
from captum_mip._api.options import Options, PerFeature, Refine, check_refine, extra_args
from captum_mip._api.question import Subject
from captum_mip._api.targets import Target
from captum_mip._api.tunnel import clean_inputs
from captum_mip._checks import describe, flag, require_finite
from captum_mip._model.guard import evaluating
from captum_mip._model.tap import LayerTap
from captum_mip._region import Tensors

# Each reference costs a pass up to the layer.
_MOST_REFERENCES = 16


class LayerMaximalInvariantPerturbation(Explainer, LayerAttribution):
    """:class:`MaximalInvariantPerturbation` over a layer's output or input.

    It serves token ids, through the embedding layer. The scores and the box are shaped
    like the activations, and so are ``feature_mask``, ``scale`` and ``bounds``. A layer
    with several floating-point tensors gives a tuple.

    Args:
        forward_func: The model, or any function that calls ``layer`` once.
        layer: The module whose activations may move.
        solver: As in :class:`MaximalInvariantPerturbation`, as are the other arguments.

    Example:
        >>> model = nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(12, 2))
        >>> mip = LayerMaximalInvariantPerturbation(model, model[0])
        >>> mip.attribute(torch.tensor([[7, 21, 3]])).sum(dim=-1).shape
        torch.Size([1, 3])
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        layer: nn.Module,
        solver: lp.SolverName = "auto",
        *,
        threshold: float | None = None,
        tolerance: float | None = None,
        class_dim: int | None = None,
        keep: Keep = None,
        gradients: bool = True,
        output: Output = None,
    ) -> None:
        meaning = Meaning.checked(threshold, tolerance, class_dim, keep, output, gradients)
        Explainer.__init__(self, forward_func, solver, meaning)
        if not isinstance(layer, nn.Module) or isinstance(layer, torch.jit.ScriptModule):
            raise TypeError(
                "layer must be one torch.nn.Module, and not TorchScript, which takes no hooks; "
                f"found {describe(layer)}."
            )
        LayerAttribution.__init__(self, forward_func, layer)

    @log_usage()
    @with_options
    def attribute(
        self,
        inputs: Tensor | Tensors,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int | None = None,
        *,
        attribute_to_layer_input: bool = False,
        **options: Unpack[Options],
    ) -> Tensor | Tensors:
        """The scores of the activations; see :meth:`MaximalInvariantPerturbation.attribute`.

        Args:
            inputs: The model's inputs, of any dtype.
            attribute_to_layer_input: Explain what enters the layer, not what leaves it.
        """
        return self._run(
            inputs, attribute_to_layer_input, target, feature_mask, n_samples, options, "map"
        )

    @log_usage()
    @with_options
    def explain(
        self,
        inputs: Tensor | Tensors,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int | None = None,
        refine: Refine = None,
        *,
        attribute_to_layer_input: bool = False,
        **options: Unpack[Options],
    ) -> Explanation[Any]:
        """The scores and the box; see :meth:`MaximalInvariantPerturbation.explain`."""
        refine = check_refine(refine)
        return self._run(
            inputs, attribute_to_layer_input, target, feature_mask, n_samples, options, refine
        )

    def _run(
        self,
        inputs: object,
        at_input: bool,
        target: Target,
        feature_mask: object,
        n_samples: int | None,
        options: Options,
        refine: Refine | Literal["map"],
    ) -> Any:
        extra = extra_args(options)
        tensors = check_inputs(inputs, allow_integers=True)
        baselines = check_baselines(tensors, isinstance(inputs, tuple), options)
        has_ids = not all(tensor.is_floating_point() for tensor in tensors)
        tap = LayerTap(self.forward_func, self.layer, flag("attribute_to_layer_input", at_input))
        with evaluating(self.forward_func), tap.attached():
            activations = check_inputs(tap.read(*tensors, *extra))
            if len(tensors[0]) > 1 and len({len(part) for part in activations}) > 1:
                shapes = [tuple(part.shape) for part in activations]
                raise ValueError(
                    f"layer must give tensors with the batch first; found shapes {shapes}. Choose "
                    "another layer, or explain one example at a time."
                )
            clean = clean_inputs(tensors)
            clean = clean and tap.read(*clean, *extra)
            ends = baselines and _activations_at(tap, baselines, tensors, extra)
            cells = tuple(_tokens(activations, self.layer)) if has_ids and ends else None
            subject = Subject(tap.forward, activations, len(activations) > 1, ends, clean, cells)
            passed: Options = {**options, "additional_forward_args": (*tensors, *extra)}
            return self._answer(subject, passed, target, feature_mask, n_samples, refine)


def _activations_at(
    tap: LayerTap, baselines: Tensors, inputs: Tensors, extra: tuple[Any, ...]
) -> Tensors:
    """[references, examples, ...]: each reference is read beside each example's own arguments."""
    found = [
        tap.read(
            *(b.to(like).expand_as(like) for b, like in zip(each, inputs, strict=True)), *extra
        )
        for each in zip(*(part[:_MOST_REFERENCES] for part in baselines), strict=True)
    ]
    ends = tuple(torch.stack(each) for each in zip(*found, strict=True))
    for part in ends:
        require_finite("The layer's value at the baselines", part.transpose(0, 1))
    return ends


def _tokens(activations: Tensors, layer: nn.Module) -> Iterator[Tensor]:
    """A mask that makes each token's vector one group: only its sum says what the token does."""
    count = 0
    for part in activations:
        is_vectors = part.dim() == 3 or isinstance(layer, nn.Embedding | nn.EmbeddingBag)
        shape = (1, *part.shape[1:-1], 1 if is_vectors else part.shape[-1])[-part.dim() :]
        ids = count + torch.arange(math.prod(shape)).view(shape)
        count += ids.numel()
        yield ids.expand(1, *part.shape[1:])
