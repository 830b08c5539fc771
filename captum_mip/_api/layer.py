"""Captum's door: the attribution class over a layer's activations."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, Unpack

import torch
from captum.attr import LayerAttribution
from captum.log import log_usage
from torch import Tensor, nn

from captum_mip import _lp as lp
from captum_mip._api.baselines import check_baselines
from captum_mip._api.explainer import Explainer, with_options
from captum_mip._api.explanation import Explanation
from captum_mip._api.features import check_inputs
from captum_mip._api.meaning import Keep, Meaning, Output
from captum_mip._api.options import Options, PerFeature, Refine, check_refine, extra_args
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target
from captum_mip._api.tunnel import clean_inputs
from captum_mip._checks import describe, flag, require_finite
from captum_mip._model.guard import evaluating
from captum_mip._model.tap import LayerTap, MoreCallsError
from captum_mip._region import Tensors, has_integers

# Each reference costs a pass up to the layer.
_MOST_REFERENCES = 16


class LayerMaximalInvariantPerturbation(Explainer, LayerAttribution):
    """:class:`MaximalInvariantPerturbation` over a layer's output or input.

    It serves token ids, through the embedding layer. The scores and the box are shaped
    like the activations, and so are ``feature_mask``, ``scale`` and ``bounds``. Several
    layers, calls or floating-point tensors give a tuple, in the order of the list and of the
    calls. ``baselines`` are inputs of the model, and without a mask each token's vector is one
    group of the map.

    Args:
        forward_func: The model, or any function that calls ``layer``.
        layer: The module whose activations may move, or a list of such. None of them may
            feed another.
        device_ids: As in Captum. A ``DataParallel`` is explained on its first device.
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
        layer: nn.Module | Sequence[nn.Module],
        solver: lp.SolverName = "auto",
        *,
        device_ids: list[int] | None = None,
        threshold: float | None = None,
        tolerance: float | None = None,
        class_dim: int | None = None,
        keep: Keep = None,
        gradients: bool = True,
        output: Output = None,
    ) -> None:
        meaning = Meaning.checked(threshold, tolerance, class_dim, keep, output, gradients)
        Explainer.__init__(self, forward_func, solver, meaning)
        self._is_list = isinstance(layer, list | tuple | nn.ModuleList)
        self._layers: list[Any] = [*layer] if self._is_list else [layer]  # type: ignore[misc]
        for each in self._layers or [layer]:
            if not isinstance(each, nn.Module) or isinstance(each, torch.jit.ScriptModule):
                raise TypeError(
                    "layer must be a torch.nn.Module or a list of them, and not TorchScript, which "
                    f"takes no hooks; found {describe(each)}."
                )
        if len(set(self._layers)) < len(self._layers):
            raise ValueError("layer must list each module once; all of its calls are explained.")
        LayerAttribution.__init__(self, forward_func, layer, device_ids)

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
        forward, args = _on_one_device(self.forward_func), (*tensors, *extra)
        tap = LayerTap(forward, self._layers, flag("attribute_to_layer_input", at_input))
        passed: Options = {**options, "additional_forward_args": args}

        def answer() -> Any:
            subject = self._subject(tap, tensors, baselines, extra)
            return self._answer(subject, passed, target, feature_mask, n_samples, refine)

        with evaluating(forward), tap.attached():
            if len(self._layers) == 1:
                with suppress(MoreCallsError):
                    return answer()
            tap.survey(*args)
            return answer()

    def _subject(
        self, tap: LayerTap, inputs: Tensors, baselines: Tensors | None, extra: tuple[Any, ...]
    ) -> Subject:
        activations = check_inputs(tap.read(*inputs, *extra))
        if len(inputs[0]) > 1 and len({len(part) for part in activations}) > 1:
            shapes = [tuple(part.shape) for part in activations]
            raise ValueError(
                f"layer must give tensors with the batch first; found shapes {shapes}. Choose "
                "another layer, or explain one example at a time."
            )
        clean = clean_inputs(inputs)
        ends = baselines and _activations_at(tap, baselines, inputs, extra)
        return Subject(
            tap.forward,
            activations,
            is_tuple=self._is_list or len(activations) > 1,
            baselines=ends,
            clean=clean and tap.read(*clean, *extra),
            cells=tuple(_tokens(activations, tap.owners))
            if has_integers(inputs) and ends
            else None,
        )


def _on_one_device(forward_func: Callable[..., Any]) -> Callable[..., Any]:
    """Replicas on several devices would run in other threads, on parts of the batch."""
    if not isinstance(forward_func, nn.DataParallel):
        return forward_func
    single = copy.copy(forward_func)
    single.device_ids = forward_func.device_ids[:1]
    return single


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


def _tokens(activations: Tensors, layers: list[nn.Module]) -> Iterator[Tensor]:
    """A mask that makes each token's vector one group: only its sum says what the token does."""
    count = 0
    for part, layer in zip(activations, layers, strict=True):
        is_vectors = part.dim() == 3 or isinstance(layer, nn.Embedding | nn.EmbeddingBag)
        shape = (1, *part.shape[1:-1], 1 if is_vectors else part.shape[-1])[-part.dim() :]
        ids = count + torch.arange(math.prod(shape)).view(shape)
        count += ids.numel()
        yield ids.expand(1, *part.shape[1:])
