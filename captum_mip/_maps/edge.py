"""How large the path's next box is: it follows how well the margins held at the last one."""

import torch
from torch import Tensor

# The share of the groups that the first box frees, and the most that a whole path changes it.
_FIRST_SHARE = 0.6
_TRAVEL = 0.8
# Margins are weighed in this share of their spread: less follows the nearest rival alone.
_TEMPERATURE = 0.5


class Edge:
    """``margins`` are those at the input, and ``room`` is that of their condition.

    A ``lowest`` has shape [points, examples, 1], and holds each point's lowest margin.

    Attributes:
        share: [examples, 1], of the groups that the next box frees.
    """

    def __init__(self, margins: Tensor, room: float) -> None:
        self._least, self._room_share = margins.amin(dim=1, keepdim=True), room
        self._room: Tensor | float = 0.0
        self.share = torch.full_like(self._least, _FIRST_SHARE)
        # Of the scores: those of the rivals, and the target's own, whose margin is zero.
        scores = torch.nn.functional.pad(margins, (0, 1)).nan_to_num(posinf=torch.nan)
        self._variance = (
            (scores - scores.nanmean(1, keepdim=True)).square().nanmean(1, keepdim=True)
        )

    def scale(self, lowest: Tensor) -> Tensor:
        """The size of a margin that counts as clear. A single one has only its own movement."""
        moved = lowest - self._least
        scale = self._variance.addcmul(moved, moved, value=1 / 9).sqrt_().mul_(_TEMPERATURE)
        return scale.where(scale.bool(), 1)

    def begin(self, lowest: Tensor) -> None:
        """The first step shows how far the margins fall, and so what room they get."""
        if self._room_share:
            self._room = self._room_share * (self._least - lowest).amax(dim=0)

    def leads(self, lowest: Tensor) -> Tensor:
        """[points, examples]: how well the margins held, in (−1, 1)."""
        return ((lowest + self._room) / self.scale(lowest)).tanh()[..., 0]

    def follow(self, leads: Tensor, part: float) -> None:
        """Grow or shrink the box, after a step that was this ``part`` of the path."""
        self.share = (self.share + _TRAVEL * part * leads.mean(dim=0)[:, None]).clamp(0.1, 0.97)
