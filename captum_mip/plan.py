"""How a budget of gradients is spent, and the largest LP that is attempted."""

from dataclasses import dataclass

from captum_mip.options import Settings

# Up to this many rivals, each gets its own row at the input.
_FEW_RIVALS = 20
# Gradients that the default budget leaves for the search, after the map's own.
_SEARCH_GRADIENTS = 10
# Rivals found by the search are smoothed only if the budget pays for this many.
_SMOOTHED_RIVALS = 8

MAX_GROUPS = 2**24
MAX_COEFFICIENTS = 2**29


@dataclass(frozen=True)
class Plan:
    """The gradients to take for each example.

    Attributes:
        n_points: The input and its copies.
        averaged: A row is the mean over the points, and not one row per point.
        exact: Every rival at every point. Otherwise one pooled gradient per point.
        cover: Beside the pooled gradients, every rival at the input.
        relinearize: A second round of copies, for the graded map alone.
        search: How many rivals' rows the search may add.
        search_averaged: Those rows are averaged too, and not taken at one point.
    """

    n_points: int
    n_rivals: int
    averaged: bool
    exact: bool
    cover: bool
    relinearize: bool
    search: int
    search_averaged: bool

    @property
    def n_rows(self) -> int:
        """The most rows that an LP will have."""
        per_rival = 1 if self.averaged else self.n_points
        if self.exact:
            return per_rival * self.n_rivals
        return per_rival + self.cover * self.n_rivals + self.search


def make_plan(settings: Settings, n_rivals: int) -> Plan:
    """Spend ``max_rivals`` on the points first, and then on single rivals."""
    n_points = 1 if settings.noise_std == 0 else settings.n_samples + 1
    budget = settings.max_rivals
    if budget == "auto":
        budget = n_points + max(_FEW_RIVALS, n_points + _SEARCH_GRADIENTS)
    elif budget is None:
        budget = n_points * (n_rivals + 1)
    exact = budget >= n_points * n_rivals
    if not exact:
        n_points = min(n_points, max(1, budget - max(1, budget // 3)))
    averaged = settings.smoothing == "mean"
    left = budget - n_points * (n_rivals if exact else 1)
    cover = not exact and n_rivals <= min(left, _FEW_RIVALS)
    left -= cover * n_rivals
    # With a few rivals, the passes of a second round go to the rivals' own rows.
    relinearize = (
        settings.penalty is None
        and averaged
        and 1 < n_points <= left
        and not 1 < n_rivals <= _FEW_RIVALS
    )
    left -= relinearize * n_points
    search_averaged = averaged and n_points > 1 and left >= _SMOOTHED_RIVALS * n_points
    search = 0 if exact or (cover and averaged) else left // (n_points if search_averaged else 1)
    return Plan(n_points, n_rivals, averaged, exact, cover, relinearize, search, search_averaged)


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
