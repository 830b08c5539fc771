"""How a budget of gradients is spent, and the largest LP that is attempted."""

from dataclasses import dataclass, replace
from typing import Literal

# The paper's number of noisy copies.
_COPIES = 9
# Up to this many rivals, each gets its own row at the input.
_FEW_RIVALS = 20
# Gradients that the default budget gives the search; with a penalty, up to twice as many.
_SEARCH_GRADIENTS = 10
# Rivals found by the search are smoothed only if the budget pays for this many.
_SMOOTHED_RIVALS = 8

MAX_GROUPS = 2**24
MAX_COEFFICIENTS = 2**27


@dataclass(frozen=True)
class Settings:
    """The checked options that shape a box or a map. Each is described in ``Options``."""

    n_samples: int | None
    delta: float | None
    penalty: float | None
    noise_std: float | None
    smoothing: Literal["mean", "each"]
    seed: int
    max_rivals: int | Literal["auto"] | None
    signed: bool
    has_baselines: bool
    # The path is one step, whose points lie on the line to the baselines.
    is_straight: bool = False


@dataclass(frozen=True)
class Plan:
    """The gradients to take for each example.

    Attributes:
        n_points: The input and its copies.
        everywhere: Rivals taken at every point: all of them, or none but their pooled margin.
        at_input: Rivals taken at the input, beside the pooled margin.
        searched: Rivals that the search may add.
        search_points: The points over which each of those is averaged.
    """

    n_points: int
    everywhere: int
    at_input: int
    searched: int
    search_points: int


def make_plan(settings: Settings, n_rivals: int) -> Plan:
    """Spend ``max_rivals`` on the points first, and then on single rivals."""
    n_copies = _COPIES if settings.n_samples is None else settings.n_samples
    n_points = 1 if settings.noise_std == 0 else n_copies + 1
    budget = settings.max_rivals
    if budget == "auto":
        budget = n_points + max(_FEW_RIVALS, n_points + _SEARCH_GRADIENTS)
    elif budget is None:
        budget = n_points * (n_rivals + 1)
    everywhere = n_rivals if budget >= n_points * n_rivals else 0
    if not everywhere:
        n_points = min(n_points, max(1, budget - max(1, budget // 3)))
    averaged = settings.smoothing == "mean"
    left = budget - n_points * (everywhere or 1)
    at_input = n_rivals if not everywhere and n_rivals <= min(left, _FEW_RIVALS) else 0
    left -= at_input
    search_points = n_points if averaged and left >= _SMOOTHED_RIVALS * n_points else 1
    searched = 0 if everywhere or (at_input and averaged) else left // search_points
    if settings.max_rivals == "auto":
        searched = min(searched, _SEARCH_GRADIENTS if settings.penalty is None else _FEW_RIVALS)
    return Plan(n_points, everywhere, at_input, searched, search_points)


def shared_budget(settings: Settings, n_points: int) -> tuple[Settings, Settings]:
    """For a path of ``n_points`` and for a linearised box, which share ``max_rivals``."""
    if not isinstance(settings.max_rivals, int):
        return settings, settings
    own = min(n_points, settings.max_rivals // 2)
    return replace(settings, max_rivals=own), replace(
        settings, max_rivals=settings.max_rivals - own
    )


def most_rows(settings: Settings, n_outputs: int) -> int:
    """No example has more rows than this."""
    plan = make_plan(settings, n_outputs)
    return plan.n_points * max(plan.everywhere, 1) + plan.at_input + plan.searched


def check_size(n_groups: int, n_rows: int = 1) -> None:
    """Refuse an LP that would not fit into memory."""
    if n_groups > MAX_GROUPS:
        raise ValueError(
            f"An example may have at most {MAX_GROUPS:,} groups; found {n_groups:,}. Group its "
            "features with feature_mask, such as patch_mask(inputs)."
        )
    if 2 * n_groups * n_rows > MAX_COEFFICIENTS:
        raise ValueError(
            f"The LP may have at most {MAX_COEFFICIENTS:,} coefficients; found {n_rows:,} rows of "
            f"{2 * n_groups:,} columns. Group the features with feature_mask, such as "
            "patch_mask(inputs), or lower max_rivals or n_samples."
        )
