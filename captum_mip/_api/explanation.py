"""The result of ``explain``."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

Inputs = TypeVar("Inputs", Tensor, tuple[Tensor, ...])


@dataclass(frozen=True, eq=False)
class Explanation(Generic[Inputs]):
    """A map, and the box ``lower <= z <= upper`` in which the prediction stays.

    Unless ``refined`` is true, the box holds for the linearised model only, and on a
    real network it usually contains another class.

    Attributes:
        attributions: The scores, shaped like the inputs.
        lower: The box's lower corner, as input values.
        upper: The box's upper corner, as input values.
        inputs: What was explained: the inputs or, for a layer, its activations.
        scale: Each feature's unit; ones where none was given.
        target: Per example, the class or output column that was explained.
        slack: Per example, the LP's w. The linearised margins may fall to −w in the box.
        objective: Per example, Σ(u + v) − λw; without the last term for the hard box.
        rivals: Per example, the classes whose rows bind. With a threshold or a tolerance,
            0 stands for falling too low and 1 for rising too high.
        exact: Per example, whether every rival was included at every point.
        solver: ``"mosek"`` or ``"highs"``, whichever ran.
        refined: Whether a search on the real model failed to change the class inside the
            box. That is a test, not a proof.
        counterexample: If refined, the class-changing input nearest to the box that the
            search met, shaped like the inputs; NaN for an example where it met none.
        counterexample_class: If refined, the class of each counterexample, or −1.
    """

    attributions: Inputs
    lower: Inputs
    upper: Inputs
    inputs: Inputs
    scale: Inputs
    target: Tensor
    slack: Tensor
    objective: Tensor
    rivals: tuple[tuple[int, ...], ...]
    exact: Tensor
    solver: str
    refined: bool
    counterexample: Inputs | None
    counterexample_class: Tensor | None

    @property
    def box_kind(self) -> str:
        """The words with which tables and plots say how far the box can be trusted."""
        if self.refined:
            return "tested on the model, not proved"
        return "linearised, not tested on the model"
