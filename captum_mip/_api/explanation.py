"""The result of ``explain``."""

from dataclasses import dataclass

from torch import Tensor

from captum_mip._boxes.boxes import Guarantee

# From the least sure.
BOX_KINDS: dict[Guarantee, str] = {
    "linearised": "linearised, not tested on the model",
    "sampled": "sampled: at least 99.9% of its points hold, with 99% confidence",
    "tested": "tested on the model, not proved",
    "proved": "proved for every point",
}


@dataclass(frozen=True, eq=False)
class Explanation[Inputs: (Tensor, tuple[Tensor, ...])]:
    """A map, and the box ``lower <= z <= upper`` in which the prediction stays.

    ``guarantee`` says how far each example's box can be trusted:

    - ``"proved"``: no point in it changes the prediction, rounding included.
    - ``"tested"``: a search on the real model failed to change it. That is no proof.
    - ``"sampled"``: at least 99.9% of its points keep it, with 99% confidence.
    - ``"linearised"``: it holds for the linearised model, and usually not for the real one.

    Attributes:
        attributions: The scores, shaped like the inputs.
        lower: The box's lower corner, as input values.
        upper: The box's upper corner, as input values.
        inputs: What was explained: the inputs or, for a layer, its activations.
        scale: Each feature's unit; ones where none was given.
        target: Per example, the class or output column that was explained.
        guarantee: Per example, one of the words above.
        reason: Per example, why its box is not proved; None where it is.
        slack: Per example, the LP's w. The linearised margins may fall to −w in the box.
        objective: Per example, Σ(u + v) − λw; without the last term for the hard box.
        rivals: Per example, the classes whose rows bind. With a threshold or a tolerance,
            0 stands for falling too low and 1 for rising too high.
        exact: Per example, whether every rival was included at every point.
        solver: ``"mosek"`` or ``"highs"``, whichever ran.
        refined: Whether every box holds on the real model, so that none is linearised.
        counterexample: A class-changing input from just outside the box, shaped like the
            inputs; NaN for an example where none was met, and None if all are linearised.
        counterexample_class: The class of each counterexample, or −1.
    """

    attributions: Inputs
    lower: Inputs
    upper: Inputs
    inputs: Inputs
    scale: Inputs
    target: Tensor
    guarantee: tuple[Guarantee, ...]
    reason: tuple[str | None, ...]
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
        """The words with which tables and plots say how far the least sure box can be trusted."""
        return next(words for kind, words in BOX_KINDS.items() if kind in self.guarantee)
