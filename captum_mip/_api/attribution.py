"""Captum's door: the attribution class over a model's inputs."""

from collections.abc import Callable
from typing import Any, Unpack, cast

from captum.attr import Attribution
from captum.log import log_usage
from torch import Tensor

from captum_mip import _lp as lp
from captum_mip._api.baselines import check_baselines
from captum_mip._api.explainer import Explainer, with_options
from captum_mip._api.explanation import Explanation
from captum_mip._api.features import check_inputs
from captum_mip._api.meaning import Keep, Meaning, Output
from captum_mip._api.options import Options, PerFeature, Refine, check_refine
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target
from captum_mip._api.tunnel import clean_inputs
from captum_mip._model.guard import evaluating


class MaximalInvariantPerturbation(Explainer, Attribution):
    """Explains a prediction by the largest box around the input in which it stays the same.

    A box x − u ≤ z ≤ x + v is as large as a linear program can make it while every margin
    f_c − f_j stays non-negative (Hara et al., arXiv 1806.07004). What the box has to hold
    still is what matters.

    Args:
        forward_func: The model, or any differentiable function of the inputs.
        solver: ``"mosek"``, ``"highs"``, or ``"auto"`` for MOSEK where it is licensed.
        threshold: For one output or independent labels, the value that the target output
            must not cross: 0 for a logit. A sigmoid defaults to 0.5. After a softmax or a
            log-softmax it is a probability.
        tolerance: For regression, how far the target output may drift either way.
        class_dim: For outputs of more than two dimensions, the one that holds the classes.
        keep: Another condition in place of the class: one of
            :mod:`captum_mip.conditions`, or a function ``keep(output, original)``
            that returns margins of shape ``[N]`` or ``[N, k]``, which must stay non-negative.
            It gets the model's raw output, and row for row its output at the input.
        gradients: ``False`` only calls the model, which may then be any function and return a
            NumPy array. A point costs a call for each group, a group is swapped whole with its
            baseline, inputs may be integers, and ranges are sampled.
        output: ``"logits"``, ``"softmax"``, ``"log_softmax"`` or ``"sigmoid"``: what the model
            returns, where that cannot be seen.

    Example:
        >>> import torch
        >>> weights = torch.tensor([[4.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
        >>> mip = MaximalInvariantPerturbation(lambda x: x @ weights.T)
        >>> x = torch.tensor([[0.5, 1.0, 2.0]])
        >>> mip.attribute(x).round(decimals=2)
        tensor([[1.0000, 0.5000, 0.0000]])
        >>> result = mip.explain(x, delta=1.0)
        >>> result.lower.round(decimals=2), result.guarantee
        (tensor([[0., 0., 1.]]), ('proved',))
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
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
        Attribution.__init__(self, forward_func)

    @log_usage()
    @with_options
    def attribute[Inputs: (Tensor, tuple[Tensor, ...])](
        self,
        inputs: Inputs,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int | None = None,
        **options: Unpack[Options],
    ) -> Inputs:
        """The scores, shaped like ``inputs``: in [0, 1], or with ``delta`` or ``penalty`` [0, 2δ].

        Args:
            inputs: A floating-point tensor, or a tuple of them, with one example per row.
            target: The class to explain, in any form that Captum takes. ``None`` is the
                predicted class. With ``threshold`` or ``tolerance`` it picks a column.
            feature_mask: Group ids that broadcast to the inputs. The members of a group
                share their widths and their score. For images, use ``patch_mask(inputs)``.
            n_samples: The number of points on the path, by default 14 on an image, 16 on a table
                and 8 on text. Each costs a gradient. For the linearised box, the number of noisy
                copies, 9 by default.
        """
        return cast(Inputs, self._run(inputs, options, target, feature_mask, n_samples, "map"))

    @log_usage()
    @with_options
    def explain[Inputs: (Tensor, tuple[Tensor, ...])](
        self,
        inputs: Inputs,
        target: Target = None,
        feature_mask: PerFeature | None = None,
        n_samples: int | None = None,
        refine: Refine = None,
        **options: Unpack[Options],
    ) -> Explanation[Inputs]:
        """The scores and the box. The arguments are those of :meth:`attribute`, and:

        Args:
            refine: By default the box holds on the real model, and is proved where it can be;
                an example whose target is not predicted gets a warning and the linearised
                box. ``True`` raises for such an example. ``"tested"`` asks for the wider box
                without a proof. ``False`` gives the paper's linearised box, and so does a
                ``penalty`` alone. The scores are the same for each.
        """
        return self._run(inputs, options, target, feature_mask, n_samples, check_refine(refine))

    def _run(self, inputs: object, options: Options, *arguments: Any) -> Any:
        tensors, is_tuple = (
            check_inputs(inputs, not self._meaning.gradients),
            isinstance(inputs, tuple),
        )
        baselines = check_baselines(tensors, is_tuple, options)
        subject = Subject(self.forward_func, tensors, is_tuple, baselines, clean_inputs(tensors))
        with evaluating(self.forward_func):
            return self._answer(subject, options, *arguments)
