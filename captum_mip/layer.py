"""Captum's door: the attribution class over a layer's activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from captum.attr import LayerAttribution
from captum.log import log_usage
from torch import Tensor, nn
from typing_extensions import Unpack

from captum_mip import lp
from captum_mip.activations import LayerTap
from captum_mip.checks import describe, flag
from captum_mip.explainer import Explainer, with_options
from captum_mip.explanation import Explanation
from captum_mip.features import Tensors, check_inputs
from captum_mip.guard import evaluating
from captum_mip.options import Options, PerFeature, check_options
from captum_mip.pipeline import Pipeline, Request
from captum_mip.reading import OutputSpec
from captum_mip.targets import Target, parse_target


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
    ) -> None:
        spec = OutputSpec.checked(threshold, tolerance, class_dim)
        Explainer.__init__(self, forward_func, solver, spec)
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
        n_samples: int = 9,
        *,
        attribute_to_layer_input: bool = False,
        **options: Unpack[Options],
    ) -> Tensor | Tensors:
        """The scores of the activations; see :meth:`MaximalInvariantPerturbation.attribute`.

        Args:
            inputs: The model's inputs, of any dtype.
            attribute_to_layer_input: Explain what enters the layer, not what leaves it.
        """
        with self._pipeline(
            inputs, target, feature_mask, n_samples, attribute_to_layer_input, options
        ) as pipeline:
            return pipeline.attribute()

    @log_usage()
    @with_options
    def explain(
        self,
        inputs: Tensor | Tensors,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int = 9,
        refine: bool = False,
        *,
        attribute_to_layer_input: bool = False,
        **options: Unpack[Options],
    ) -> Explanation[Any]:
        """The scores and the box; see :meth:`MaximalInvariantPerturbation.explain`."""
        refine = flag("refine", refine)
        with self._pipeline(
            inputs, target, feature_mask, n_samples, attribute_to_layer_input, options
        ) as pipeline:
            return pipeline.explain(refine)

    @contextmanager
    def _pipeline(
        self,
        inputs: object,
        target: Target,
        feature_mask: object,
        n_samples: int,
        at_input: bool,
        options: Options,
    ) -> Iterator[Pipeline]:
        indices = parse_target(target)
        settings = check_options(n_samples, options)
        tensors = check_inputs(inputs, allow_integers=True)
        tap = LayerTap(self.forward_func, self.layer, flag("attribute_to_layer_input", at_input))
        self._solver.check()
        with evaluating(self.forward_func, settings.extra_args, tensors[0].device), tap.attached():
            activations = check_inputs(tap.read(*tensors, *settings.extra_args))
            if len(tensors[0]) > 1 and len({len(part) for part in activations}) > 1:
                shapes = [tuple(part.shape) for part in activations]
                raise ValueError(
                    f"layer must give tensors with the batch first; found shapes {shapes}. Choose "
                    "another layer, or explain one example at a time."
                )
            settings = replace(settings, extra_args=(*tensors, *settings.extra_args))
            request = Request(
                tap.forward, activations, len(activations) > 1, indices, settings, False
            )
            yield Pipeline(request, feature_mask, options, self._spec, self._solver)
