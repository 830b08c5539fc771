"""For a condition on scores: where they lie in the output, and what they mean."""

import math
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from captum_mip._api.features import repeated
from captum_mip._api.meaning import Meaning
from captum_mip._api.targets import fit_target, locate
from captum_mip._checks import describe
from captum_mip._model import squash as squashes
from captum_mip._model.model import Model
from captum_mip._model.reading import Scores, Unsquashed
from captum_mip._model.squash import Squash
from captum_mip._model.trial import Trial
from captum_mip._rows.question import Question
from captum_mip.conditions import Condition
from captum_mip.conditions._classes import Against, Leads
from captum_mip.conditions._values import Binary, Near, Threshold, Tolerance

# What becomes of one raw output of which nothing was said.
Unsaid = Literal["near", "logit", "ask"]
_UNSAID = {"near": Near(), "logit": Threshold(0.0), "ask": None}
_UNCLEAR = (
    "The model's output {}, so it cannot be told whether it holds logits, rival classes or "
    "independent labels. Say output='logits', 'softmax' or 'sigmoid', or give threshold, such as "
    "threshold=0.5."
)


def ask_about_scores(
    meaning: Meaning,
    model: Model,
    trial: Trial,
    target: Tensor | None,
    rivals: Tensor | None,
    unsaid: Unsaid,
) -> Question:
    """The reading, the condition and each example's target."""
    is_count = meaning.is_of_a_value and not model.gradients
    if not (trial.output.is_floating_point() or is_count):
        raise ValueError(
            "forward_func must return scores, such as those of predict_proba, and not labels; "
            f"found an output of dtype {trial.output.dtype}, from which no gradient reaches "
            "the input."
        )
    if not trial.output.numel():
        raise ValueError(f"The model's output must not be empty; found {describe(trial.output)}.")
    origins = squashes.origins(trial.view)
    if model.layout.whole:
        model, target = _one_example(meaning, model, origins, target)
    n_examples = model.layout.n_examples
    is_flat = model.sample.dim() == 1 and not meaning.is_of_a_value
    shape = model.sample.shape[1:] or torch.Size([2 if is_flat else 1])
    class_dim = _class_dim(meaning, shape)
    position, column = locate(target, n_examples, shape, class_dim)
    n_columns = 1 if is_flat else shape[class_dim - 1]
    if column is None and n_columns > 1 and meaning.tolerance is not None:
        raise ValueError(f"target must pick one of the {n_columns} output columns; found None.")
    has_class = is_flat and column is not None
    is_unsaid = n_columns == 1 and not has_class and unsaid != "logit"
    squash = _squash(meaning, model, trial, origins, class_dim, must_tell=not is_unsaid)
    if has_class or (is_flat and (squash or meaning.output)):
        condition: Condition | None = Binary()
    else:
        condition = _condition(meaning, squash, n_columns) or _UNSAID[unsaid]
    if condition is None:
        raise ValueError(
            "The model returns one raw value, which may be a logit or a regression. Give the "
            "constructor threshold=0 for a logit, or tolerance for how far a value may drift."
        )
    if rivals is not None:
        if not isinstance(condition, Leads):
            raise ValueError("rival names one of several rival classes, and this output has none.")
        rivals = repeated(rivals, n_examples)
        condition = Against(fit_target(rivals, n_examples, [n_columns], "rival"))
    if squash is None:
        return Question(Scores(model, class_dim, position), condition, column)
    level = None if squash.exclusive and meaning.threshold is None else _level(meaning, squash)
    return Question(Unsquashed(model, class_dim, position, squash, level), condition, column)


def _squash(
    meaning: Meaning,
    model: Model,
    trial: Trial,
    origins: squashes.Origins | None,
    class_dim: int,
    must_tell: bool,
) -> Squash | None:
    """None where the values are taken as they are, which is always so for a tolerance."""
    if meaning.tolerance is not None:
        return None
    if meaning.output is not None:
        return squashes.NAMED[meaning.output]
    if origins is not None:
        squash = origins.squash(torch.Size([-1, *(model.sample.shape[1:] or (1,))]), class_dim)
        if not (squash.exclusive or squash.is_sigmoid or meaning.threshold is not None):
            raise ValueError(_UNCLEAR.format("is not one softmax over its columns"))
        return squash
    if squashes.is_written_softmax(trial.view):
        return squashes.NAMED["softmax"]
    if not must_tell or meaning.threshold is not None or meaning.keep is not None:
        return None
    if trial.view is not None:
        if squashes.may_hold_labels(trial.tape, trial.view):
            raise ValueError(_UNCLEAR.format("is made of sigmoids, but is not plainly one"))
        return None
    # Computed outside torch. Rivals are right for logits and for a softmax alike.
    sample = model.sample.float().reshape(len(model.sample), *model.sample.shape[1:] or (1,))
    sums_to_one = sample.shape[class_dim] > 1 and (sample.sum(class_dim) - 1).abs().max() < 0.01
    if ((sample >= 0) & (sample <= 1)).all() and not sums_to_one:
        raise ValueError(_UNCLEAR.format("lies between 0 and 1, and was not computed by torch"))
    return None


def _condition(meaning: Meaning, squash: Squash | None, n_columns: int) -> Condition | None:
    threshold = meaning.threshold
    if meaning.keep is not None:
        return meaning.keep
    if meaning.tolerance is not None:
        return Tolerance(meaning.tolerance)
    if threshold is None:
        if n_columns > 1 and (squash is None or squash.exclusive):
            return Leads()
        return Threshold(0.0) if squash or meaning.output else None
    return Threshold(threshold if squash is None else _level(meaning, squash))


def _level(meaning: Meaning, squash: Squash) -> float:
    """The log-odds of the threshold on a probability."""
    threshold = 0.5 if meaning.threshold is None else meaning.threshold
    chance = math.exp(threshold) if squash.is_log and threshold < 0 else threshold
    if not 0 < chance < 1:
        raise ValueError(
            f"threshold must lie between 0 and 1, as the outputs are probabilities; found "
            f"{threshold}."
        )
    return math.log(chance / (1 - chance))


def _one_example(
    meaning: Meaning, model: Model, origins: squashes.Origins | None, target: Tensor | None
) -> tuple[Model, Tensor | None]:
    """Where the output has several nodes, the first index of ``target`` picks one."""
    output = model.sample
    if output.dim() < 2:
        said = meaning.output in ("softmax", "log_softmax") or meaning.keep is not None
        seen = origins is not None and origins.squash(torch.Size([1, -1]), 1).exclusive
        is_unbatched = all(tensor.dim() == 1 for tensor in model.layout.inputs)
        is_picked = target is not None and (meaning.is_of_a_value or origins is not None)
        if output.numel() > 1 and not (said or seen or is_unbatched or is_picked):
            raise ValueError(
                f"The model returns {len(output)} values that do not each belong to one row of "
                f"inputs of shape {tuple(model.layout.inputs[0].shape)}. If they are one logit or "
                "value per example, put the batch dimension first and keep examples independent, "
                "or pick one with target and give threshold=0 or tolerance. If they are classes, "
                "return them with a batch dimension: model(x)[None]."
            )
        return replace(model, sample=output[None] if output.numel() > 1 else output.view(1)), target
    names_entry = target is not None and target.shape == (1, output.dim())
    if len(output) == 1 and not names_entry:
        return replace(model, node=0), target
    if target is None or not names_entry or not -len(output) <= target[0, 0] < len(output):
        raise ValueError(
            "The rows of inputs are not independent examples with one output row each, so the "
            "whole input is one example, and target must name one entry of the output of shape "
            f"{tuple(output.shape)}, such as (node, class). If they are examples, put the batch "
            f"dimension first. Found {target if target is None else target.squeeze().tolist()}."
        )
    node = int(target[0, 0])
    return replace(model, sample=output[node][None], node=node), target[:, 1:]


def _class_dim(meaning: Meaning, shape: torch.Size) -> int:
    """Counted with the batch dimension, as the user counts it."""
    n_dims = len(shape) + 1
    if meaning.class_dim is not None:
        if not -n_dims < meaning.class_dim < n_dims:
            raise ValueError(
                f"class_dim must be one of the dimensions 1 to {n_dims - 1} of the output; "
                f"found {meaning.class_dim}."
            )
        return meaning.class_dim % n_dims
    candidates = [dim for dim, size in enumerate(shape, start=1) if size > 1]
    if len(candidates) > 1 and not meaning.is_of_a_value:
        raise ValueError(
            f"class_dim must say which dimension of an output of shape {('N', *shape)} holds "
            "the classes (1 for segmentation, -1 for token labels); found None. If none does, "
            "give threshold or tolerance."
        )
    return candidates[0] if candidates else 1
