"""Captum's door: the attribution class over a layer's activations."""

from collections.abc import Callable
from typing import Any

import torch
from captum.attr import LayerAttribution
from captum.log import log_usage
from torch import Tensor, nn
from typing_extensions import Unpack

from captum_mip import _lp as lp
from captum_mip._api.call import run
from captum_mip._api.explainer import Explainer, with_options
from captum_mip._api.explanation import Explanation
from captum_mip._api.features import check_inputs
from captum_mip._api.meaning import Keep, Meaning, Output
from captum_mip._api.options import Options, PerFeature, extra_args
from captum_mip._api.question import Subject
from captum_mip._api.targets import Target
from captum_mip._api.tunnel import clean_inputs
from captum_mip._checks import describe, flag
from captum_mip._model.guard import evaluating
from captum_mip._model.tap import LayerTap
from captum_mip._region import Tensors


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
        output: Output = None,
    ) -> None:
        meaning = Meaning.checked(threshold, tolerance, class_dim, keep, output)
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
        return self._run(
            inputs, attribute_to_layer_input, target, feature_mask, n_samples, options, None
        )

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
        return self._run(
            inputs, attribute_to_layer_input, target, feature_mask, n_samples, options, refine
        )

    def _run(
        self,
        inputs: object,
        at_input: bool,
        target: Target,
        feature_mask: object,
        n_samples: int,
        options: Options,
        refine: bool | None,
    ) -> Any:
        extra = extra_args(options)
        tensors = check_inputs(inputs, allow_integers=True)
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
            subject = Subject(tap.forward, activations, len(activations) > 1, clean)
            passed: Options = {**options, "additional_forward_args": (*tensors, *extra)}
            return run(self, subject, target, feature_mask, n_samples, passed, refine)
