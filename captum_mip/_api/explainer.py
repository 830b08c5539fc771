"""What the input class and the layer class share."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NoReturn

from captum_mip import _lp as lp
from captum_mip._api.call import run
from captum_mip._api.meaning import Meaning
from captum_mip._api.options import Options, Refine
from captum_mip._api.results import attributions, explanation
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target
from captum_mip._checks import describe


def with_options[Method: Callable[..., Any]](method: Method) -> Method:
    """Append the one description of the options to a docstring, for ``help``."""
    options = (Options.__doc__ or "").partition("\n")[2]
    method.__doc__ = f"{inspect.cleandoc(method.__doc__ or '')}\n\n{inspect.cleandoc(options)}"
    return method


class Explainer:
    """The checked arguments of a constructor. No call changes them, so threads may share it."""

    def __init__(self, forward_func: object, solver: lp.SolverName, meaning: Meaning) -> None:
        if not callable(forward_func):
            raise TypeError(f"forward_func must be callable; found {describe(forward_func)}.")
        self._solver, self._meaning = lp.Solver(solver).choice, meaning

    def _answer(
        self,
        subject: Subject,
        options: Options,
        target: Target,
        feature_mask: object,
        n_samples: int | None,
        refine: Refine | Literal["map"],
    ) -> Any:
        """The result of ``attribute`` if ``refine`` is "map", and otherwise of ``explain``."""
        arguments = self._meaning, self._solver, subject, options, target, feature_mask, n_samples
        if refine == "map":
            return run(*arguments, "near", attributions)
        return run(*arguments, "ask", partial(explanation, refine=refine))

    def attribute_future(self, *args: object, **kwargs: object) -> NoReturn:
        """Not available, as in Captum's gradient methods."""
        raise NotImplementedError(f"attribute_future is not implemented for {type(self).__name__}.")
