"""Captum's door: the attribution class over a model's inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from captum.attr import Attribution
from captum.log import log_usage
from typing_extensions import Unpack

from captum_mip import lp
from captum_mip.checks import flag
from captum_mip.explainer import Explainer, with_options
from captum_mip.explanation import Explanation, Inputs
from captum_mip.features import check_inputs
from captum_mip.guard import evaluating
from captum_mip.options import Options, PerFeature, check_options
from captum_mip.pipeline import Pipeline, Request
from captum_mip.reading import OutputSpec
from captum_mip.targets import Target, parse_target


class MaximalInvariantPerturbation(Explainer, Attribution):
    """Explains a prediction by the largest box around the input in which it stays the same.

    The box x − u ≤ z ≤ x + v, with 0 ≤ u, v ≤ δ, maximises Σ(u + v) while every linearised
    margin f_c − f_j stays non-negative (Hara et al., arXiv 1806.07004). A feature's score,
    2δ − (u + v), is what it is not allowed to move.

    Args:
        forward_func: The model, or any differentiable function of the inputs.
        solver: ``"mosek"``, ``"highs"``, or ``"auto"`` for MOSEK where it is licensed.
        threshold: For one output or independent labels, the value that the target output
            must not cross. One logit defaults to 0, and a sigmoid to 0.5.
        tolerance: For regression, how far the target output may drift either way.
        class_dim: For outputs of more than two dimensions, the one that holds the classes.

    Example:
        >>> import torch
        >>> weights = torch.tensor([[4.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
        >>> mip = MaximalInvariantPerturbation(lambda x: x @ weights.T)
        >>> x = torch.tensor([[0.5, 1.0, 2.0]])
        >>> mip.attribute(x, delta=1.0)
        tensor([[1.0000, 0.2500, 0.0000]])
        >>> mip.explain(x, delta=1.0).lower
        tensor([[0., 0., 1.]])
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        solver: lp.SolverName = "auto",
        *,
        threshold: float | None = None,
        tolerance: float | None = None,
        class_dim: int | None = None,
    ) -> None:
        spec = OutputSpec.checked(threshold, tolerance, class_dim)
        Explainer.__init__(self, forward_func, solver, spec)
        Attribution.__init__(self, forward_func)

    @log_usage()
    @with_options
    def attribute(
        self,
        inputs: Inputs,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int = 9,
        **options: Unpack[Options],
    ) -> Inputs:
        """The scores, in [0, 2δ] and shaped like ``inputs``: ``explain(...).attributions``.

        Args:
            inputs: A floating-point tensor, or a tuple of them, with one example per row.
            target: The class to explain, in any form that Captum takes. ``None`` is the
                predicted class. With ``threshold`` or ``tolerance`` it picks a column.
            feature_mask: Group ids that broadcast to the inputs. The members of a group
                share their widths and their score. For images, use ``patch_mask(inputs)``.
            n_samples: The number of noisy copies; 0 turns smoothing off.
        """
        with self._pipeline(inputs, target, feature_mask, n_samples, options) as pipeline:
            return cast(Inputs, pipeline.attribute())

    @log_usage()
    @with_options
    def explain(
        self,
        inputs: Inputs,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int = 9,
        refine: bool = False,
        **options: Unpack[Options],
    ) -> Explanation[Inputs]:
        """The scores and the box. The arguments are those of :meth:`attribute`, and:

        Args:
            refine: Search the box for class changes on the real model, and reshape it until
                the search fails. The scores stay the same.
        """
        refine = flag("refine", refine)
        with self._pipeline(inputs, target, feature_mask, n_samples, options) as pipeline:
            return pipeline.explain(refine)

    @contextmanager
    def _pipeline(
        self, inputs: object, target: Target, feature_mask: object, n_samples: int, options: Options
    ) -> Iterator[Pipeline]:
        indices = parse_target(target)
        settings = check_options(n_samples, options)
        tensors = check_inputs(inputs)
        self._solver.check()
        request = Request(
            self.forward_func, tensors, isinstance(inputs, tuple), indices, settings, True
        )
        with evaluating(self.forward_func, settings.extra_args, tensors[0].device):
            yield Pipeline(request, feature_mask, options, self._spec, self._solver)
