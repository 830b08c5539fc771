"""The one loop: solve, go to the box on the real model, take new rows there, solve again."""

from collections.abc import Callable


def loop[Rows, Answer](
    rows: Rows, solve: Callable[[Rows], Answer], source: Callable[[Rows, Answer], Rows | None]
) -> tuple[Rows, Answer]:
    """The last rows and their answer. ``source`` gives the next rows, or None to stop."""
    while True:
        answer = solve(rows)
        following = source(rows, answer)
        if following is None:
            return rows, answer
        rows = following
