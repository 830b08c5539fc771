"""Try the model, and settle what is asked of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from captum_mip._api.meaning import Meaning
from captum_mip._api.options import Options, extra_args
from captum_mip._api.scores import Unsaid, ask_about_scores
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target, parse_target
from captum_mip._checks import whole_number
from captum_mip._model.codes import cast_features
from captum_mip._model.device import Defaults, defaults
from captum_mip._model.model import NotSplittableError
from captum_mip._model.outputs import fingerprint, output_tensor
from captum_mip._model.reading import Reading
from captum_mip._model.trial import bind
from captum_mip._rows.question import Question
from captum_mip.conditions import ScoreCondition


def ask[Answer](
    subject: Subject,
    meaning: Meaning,
    target: Target,
    options: Options,
    unsaid: Unsaid,
    answer: Callable[[Question], Answer],
) -> Answer:
    """Check the arguments, and give ``answer`` the question that they put."""
    ours, users = defaults()
    with ours:
        question = _asker(subject, meaning, target, options, unsaid, users)
        with suppress(NotSplittableError):
            return answer(question(True))
        return answer(question(False))


def _asker(
    subject: Subject,
    meaning: Meaning,
    target: Target,
    options: Options,
    unsaid: Unsaid,
    users_defaults: Defaults,
) -> Callable[[bool], Question]:
    """What tries the model, given whether the batch may be split."""
    indices, rivals = parse_target(target), parse_target(options.get("rival"), "rival")
    size = options.get("internal_batch_size")
    size = None if size is None else whole_number("internal_batch_size", size, least=1)
    if rivals is not None and (meaning.is_of_a_value or meaning.keep is not None):
        raise ValueError("rival names a class, and excludes threshold, tolerance and keep.")
    raw = None if isinstance(meaning.keep, ScoreCondition) else meaning.keep
    if raw is not None and indices is not None:
        raise ValueError("target has no meaning beside this keep, which picks what it needs.")
    n_indices = 1 if indices is None or len(indices) > 1 else indices.shape[1]
    find: Callable[[Any], Tensor] = output_tensor if raw is None else fingerprint

    def question(may_split: bool) -> Question:
        model, trial = bind(
            subject.forward_func,
            find,
            subject.inputs,
            extra_args(options),
            size,
            n_indices,
            may_split,
            meaning.gradients,
            users_defaults,
        )
        if raw is None:
            found = ask_about_scores(meaning, model, trial, indices, rivals, unsaid)
        else:
            found = Question(Reading(model), raw, None)
        codes = cast_features(trial.tape)
        codes = None if codes is None else (codes % sum(model.layout.sizes)).unique()
        return replace(found, clean=subject.clean, codes=codes)

    return question
