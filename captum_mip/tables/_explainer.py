"""The door for pandas frames."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

# pandas is optional, so it is only imported on first use.
lazy import pandas

from captum_mip import _lp as lp
from captum_mip._api.call import Call, run
from captum_mip._api.meaning import Keep, Meaning, Output
from captum_mip._api.options import Options
from captum_mip._api.results import attributions
from captum_mip._api.scores import Unsaid
from captum_mip._api.subject import Subject
from captum_mip._api.targets import Target
from captum_mip._checks import describe
from captum_mip._model.guard import evaluating
from captum_mip.ranges import RangeTable
lazy from captum_mip.tables._frames import Frames, choice_ids
lazy from captum_mip.tables._report import report

# Each point heads for another row of the reference.
_POINTS = 32
# A call of a scikit-learn pipeline costs as much as a thousand rows in it.
_ROWS_PER_CALL = 2**15


class TableExplainer:
    """Explains a model of a pandas frame, with categories, whole numbers and missing values.

    The model only ever sees rows that could be real: a category is one of those in
    ``reference``, an integer is whole, and no number leaves the range of ``reference`` unless
    the row itself does. A missing value stays missing. It needs the ``tables`` extra.

    Args:
        model: A function from a frame to scores, such as a scikit-learn pipeline's
            ``predict_proba``, or a ``torch.nn.Module`` over the frame's numbers. A module's
            ranges are proved where they can be, and all others are sampled.
        reference: Rows like those that the model was trained on, with exactly its columns.
            They give the columns' kinds, ranges and categories, and the baselines. Text,
            category and boolean columns are categorical.
        one_hot: Columns that make one categorical feature, such as
            ``{"Sex": ["Sex_female", "Sex_male"]}``. Its values are the columns' names.
        solver: As in :class:`MaximalInvariantPerturbation`, as are the other arguments.

    Example:
        >>> import pandas as pd
        >>> people = pd.DataFrame({"age": [20, 35, 60], "job": ["cook", "clerk", "pilot"]})
        >>> table = TableExplainer(lambda rows: (rows.age - 29.5).to_numpy(), people, threshold=0)
        >>> table.explain(people.iloc[1])[0].to_frame()[["lower", "upper", "allowed"]]
                 lower  upper               allowed
        feature
        age       30.0   60.0                  None
        job        NaN    NaN  [clerk, cook, pilot]
    """

    def __init__(
        self,
        model: Callable[..., Any],
        reference: pandas.DataFrame,
        one_hot: Mapping[Hashable, Sequence[Hashable]] | None = None,
        *,
        threshold: float | None = None,
        tolerance: float | None = None,
        keep: Keep = None,
        output: Output = None,
        solver: lp.SolverName = "auto",
    ) -> None:
        if not callable(model):
            raise TypeError(
                f"model must be callable; found {describe(model)}. Of a scikit-learn model, pass "
                "predict_proba, or predict with tolerance for a regression."
            )
        self._meaning = Meaning.checked(threshold, tolerance, None, keep, output, gradients=False)
        self._solver = lp.Solver(solver).choice
        self._model, self._frames = model, Frames(reference, {} if one_hot is None else one_hot)

    def attribute(
        self,
        rows: pandas.DataFrame | pandas.Series,
        target: Target = None,
        *,
        rival: Target = None,
        signed: bool = False,
        n_samples: int = _POINTS,
        seed: int = 0,
        show_progress: bool = False,
    ) -> pandas.DataFrame:
        """What must stay when the rest is drawn from the reference: a score for each feature.

        Args:
            rows: A frame with the columns of the reference, or one row as a Series.
            target: The place of the class among the model's scores; by default the highest.
            rival: As in :meth:`MaximalInvariantPerturbation.attribute`, as are the others.

        Returns:
            A frame with the index of ``rows``, whose mean is a global importance.
        """
        rows = self._frames.conformed(rows)
        options = Options(rival=rival, signed=signed, seed=seed, show_progress=show_progress)
        scores = self._run(rows, target, n_samples, options, "near", attributions)
        names = [column.name for column in self._frames.columns]
        firsts = [span.start for span in self._frames.spans]
        return pandas.DataFrame(scores[:, firsts].numpy(), rows.index, names)

    def explain(
        self,
        rows: pandas.DataFrame | pandas.Series,
        target: Target = None,
        *,
        rival: Target = None,
        n_samples: int = _POINTS,
        seed: int = 0,
        show_progress: bool = False,
    ) -> list[RangeTable]:
        """For each row, what all of its features may be at once while the prediction stays.

        The arguments are those of :meth:`attribute`.
        """
        frame = self._frames.conformed(rows)

        def tables(call: Call) -> list[RangeTable]:
            found: list[RangeTable] = []
            for targets, scores, boxes in call.boxes(refine=True):
                x, ends = call.layout.inputs[0][boxes.examples], (boxes.lower, boxes.upper)
                alone = boxes.alone_lower.minimum(ends[0]), boxes.alone_upper.maximum(ends[1])
                each = torch.stack([x, *ends, *alone, scores], dim=1).numpy()
                for own, aim, facts in zip(each, targets.tolist(), boxes.facts, strict=True):
                    found.append(report(self._frames, frame.iloc[[len(found)]], own, aim, facts))
            return found

        options = Options(rival=rival, seed=seed, show_progress=show_progress)
        return self._run(frame, target, n_samples, options, "ask", tables)

    def _run(
        self,
        rows: pandas.DataFrame,
        target: Target,
        n_samples: int,
        options: Options,
        unsaid: Unsaid,
        finish: Callable[[Call], Any],
    ) -> Any:
        frames = self._frames
        x = frames.joined(lambda column: column.encode(rows))
        low, high = (
            frames.joined(lambda column: column.low),
            frames.joined(lambda column: column.high),
        )
        low, high = low.minimum(x), high.maximum(x)
        sizes = torch.tensor([len(column.low) for column in frames.columns])
        subject = Subject(
            frames.forward(self._model, rows, x),
            (x,),
            baselines=(frames.baselines.roll(options["seed"] * n_samples, 0)[:, None],),
            cells=(torch.arange(len(sizes)).repeat_interleave(sizes)[None],),
            whole=torch.tensor([column.is_whole for column in frames.columns]).repeat_interleave(
                sizes
            ),
            choices=choice_ids(frames),
            is_provable=isinstance(self._model, nn.Module),
        )
        options = {
            **options,
            "additional_forward_args": torch.arange(len(x)),
            "internal_batch_size": _ROWS_PER_CALL,
            "scale": (high - low).where(high > low, 1),
            "bounds": (low, high),
            "delta": 1.0,
        }
        with evaluating(self._model):
            return run(
                self._meaning,
                self._solver,
                subject,
                options,
                target,
                None,
                n_samples,
                unsaid,
                finish,
            )
