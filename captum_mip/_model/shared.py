"""Changes to state that threads share: the first to come makes one, the last to go undoes it."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

_lock = threading.Lock()
_holders: Counter[Hashable] = Counter()
_undo: dict[Hashable, ExitStack] = {}


@contextmanager
def shared(key: Hashable, change: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """Be within ``change()``, which is entered once for all holders of ``key``."""
    with _lock:
        if key not in _undo:
            stack = ExitStack()
            stack.enter_context(change())
            _undo[key] = stack
        _holders[key] += 1
    try:
        yield
    finally:
        with _lock:
            _holders[key] -= 1
            if not _holders[key]:
                del _holders[key]
                _undo.pop(key).close()


def is_held(key: Hashable) -> bool:
    return key in _undo
