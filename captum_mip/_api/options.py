"""The keyword-only options of ``attribute`` and ``explain``, and their checks."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike
from torch import Tensor

from captum_mip._api.targets import Target
from captum_mip._boxes.plan import Settings
from captum_mip._checks import describe, flag, positive_number, real_number, whole_number

PerFeature = Tensor | ArrayLike | tuple[Tensor | ArrayLike | None, ...]
Refine = bool | Literal["tested"] | None


class Options(TypedDict, total=False):
    """Keyword-only options of ``attribute`` and ``explain``.

    Keyword Args:
        additional_forward_args: Further arguments of ``forward_func``: one object or a
            tuple, as in Captum.
        internal_batch_size: The most points to send through the model at once. By default
            it is chosen from the size of an example, so that memory stays bounded.
        baselines: What the features are replaced by: a number, a tensor that broadcasts, a
            tuple with one per input, or a set of reference rows as in ``GradientShap``. The map
            then ranks what must stay when the rest goes there. By default, images and signals
            head for neutral fills made from the example, tables for zero and token ids for id
            0; with ``scale``, ``delta`` or ``penalty``, the map is that of the region around
            the input. Ranges ignore baselines.
        rival: A class, or one for each example. Only the margin against it is kept: why
            this class and not that one.
        show_progress: Show a progress bar over the examples. Default: ``False``.
        delta: δ, the most that a feature may move each way. The default for ranges is a tenth
            of the example's range, or three times the largest uniform box if that is more.
        scale: Per-feature units, broadcast like ``feature_mask``: feature i moves by
            ``scale[i]`` times its group's width. ``delta`` and the noise are then in these
            units. Zero freezes a feature, which then scores zero.
        bounds: ``(low, high)``, the valid range of the features, which the box never
            leaves. Each is a number, a tensor, a tuple with one per input, or ``None``. An
            input that lies outside widens them.
        penalty: λ, the price of the slack. A number gives exactly the paper's score, and
            ``math.inf`` the hard LP. The default, ``None``, gives the path's map.
        noise_std: The standard deviation of the noise on the linearised box's copies, and on
            the path's points in an image or a signal. The default follows the example's range.
        smoothing: For the linearised box: ``"mean"`` (default) averages each gradient over the
            input and its copies. ``"each"`` gives every copy its own rows, as the paper does.
        seed: Seeds the noise, which is the same for every example. Default: 0.
        max_rivals: The most gradients to take for one example's map and linearised box.
            ``None`` means every rival at every copy. The default, ``"auto"``, covers up to 20
            rivals at the input, and searches among more.
        signed: With ``baselines`` or token ids, scores are positive where the feature's value
            supports the prediction against its baseline. Otherwise they are a slope: positive
            where raising the feature supports the class or, with a single output value, raises
            it. Default: ``False``.
    """

    additional_forward_args: Any
    internal_batch_size: int | None
    baselines: PerFeature | Callable[..., PerFeature] | None
    rival: Target
    show_progress: bool
    delta: float | None
    scale: PerFeature | None
    bounds: tuple[PerFeature | None, PerFeature | None] | None
    penalty: float | None
    noise_std: float | None
    smoothing: Literal["mean", "each"]
    seed: int
    max_rivals: int | Literal["auto"] | None
    signed: bool


# Arguments of Captum's other methods: why each has no meaning here, and what to use.
_FOREIGN = {
    "n_steps": "nothing is integrated. n_samples sets the number of points",
    "method": "nothing is integrated. Leave it out",
    "abs": "scores are non-negative. Use signed=True for what abs=False gives",
    "return_convergence_delta": "scores do not sum to a change in output. explain() reports "
    "slack and exact instead",
    "stdevs": "the copies' noise is set by noise_std",
    "perturbations_per_eval": "batching is set by internal_batch_size",
    "refine": "refining changes the box, not the scores. Use explain()",
}


def check_options(n_samples: int | None, options: Options) -> Settings:
    """Check the options and fill in their defaults."""
    _refuse_unknown(options)
    smoothing = options.get("smoothing", "mean")
    if not isinstance(smoothing, str) or smoothing not in ("mean", "each"):
        raise ValueError(f"smoothing must be 'mean' or 'each'; found {describe(smoothing)}.")
    max_rivals = options.get("max_rivals", "auto")
    if max_rivals is not None and max_rivals != "auto":
        max_rivals = whole_number("max_rivals", max_rivals, least=1)
    noise_std = options.get("noise_std")
    if noise_std is not None and (noise_std := real_number("noise_std", noise_std)) < 0:
        raise ValueError(f"noise_std must not be negative; found {noise_std}.")
    delta, penalty = options.get("delta"), options.get("penalty")
    return Settings(
        n_samples=None if n_samples is None else whole_number("n_samples", n_samples, least=0),
        delta=None if delta is None else positive_number("delta", delta),
        penalty=None if penalty is None else positive_number("penalty", penalty, True),
        noise_std=noise_std,
        smoothing=smoothing,
        seed=seed(options.get("seed", 0)),
        max_rivals=max_rivals,
        signed=flag("signed", options.get("signed", False)),
        has_baselines=options.get("baselines") is not None,
    )


def check_refine(refine: object) -> Refine:
    """The checked ``refine``."""
    if refine is None or (isinstance(refine, str) and refine == "tested"):
        return None if refine is None else "tested"
    if isinstance(refine, str):
        raise ValueError(f"refine must be None, True, False or 'tested'; found {refine!r}.")
    return flag("refine", refine)


def extra_args(options: Options) -> tuple[Any, ...]:
    """``additional_forward_args`` as a tuple."""
    value = options.get("additional_forward_args")
    return () if value is None else value if isinstance(value, tuple) else (value,)


def seed(value: int) -> int:
    """The checked ``seed``, in the range that torch takes."""
    return whole_number("seed", value) % 2**63


def _refuse_unknown(options: Options) -> None:
    for name in options:
        if name in _FOREIGN:
            raise TypeError(f"{name} has no meaning here: {_FOREIGN[name]}.")
        if name in ("solver", "threshold", "tolerance", "class_dim", "keep", "output"):
            raise TypeError(f"{name} is an argument of the constructor, not of this method.")
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"{name} is not an option; the options are {known}.")
