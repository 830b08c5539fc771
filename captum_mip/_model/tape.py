"""A record of what torch computes from an input, below hooks, TorchScript and compiling.

The tape follows storages and not tensors. A view is then no step at all, and a change in
place is seen through every view.
"""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from captum_mip._model.shared import shared

Geometry = tuple[torch.Size, tuple[int, ...], int]

# Operations that only move their tensors' entries, by the name that ``Step`` gives them.
MOVES = frozenset(
    [
        "_to_copy",
        "_unsafe_index",
        "cat",
        "channel_shuffle",
        "clone",
        "copy",
        "flip",
        "gather",
        "im2col",
        "index",
        "index_select",
        "pixel_shuffle",
        "pixel_unshuffle",
        "reflection_pad1d",
        "reflection_pad2d",
        "reflection_pad3d",
        "repeat",
        "replication_pad1d",
        "replication_pad2d",
        "replication_pad3d",
        "roll",
        "stack",
        "take",
        "upsample_nearest1d",
        "upsample_nearest2d",
        "upsample_nearest3d",
    ]
)
# These take only the shape of their argument.
_BLANKS = ("empty_like", "full_like", "ones_like", "zeros_like", "new_")


@dataclass(frozen=True, eq=False)
class View:
    """A tensor that depends on the input, with its storage as the step ``source`` left it."""

    source: Step
    tensor: Tensor
    geometry: Geometry

    def of(self, storage: Tensor) -> Tensor:
        """This view of a flat stand-in for the storage."""
        return storage.as_strided(*self.geometry[:2], storage.storage_offset() + self.geometry[2])


@dataclass(eq=False)
class Step:
    """One result of an operation. Arguments that depend on the input are views.

    Attributes:
        name: Of the operation, without the underscore of a change in place; "input" for that.
        place: Among the operation's results.
        before: For a change in place, what the storage held: a step, or a flat constant.
    """

    name: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tensor: Tensor
    geometry: Geometry
    place: int = 0
    before: Step | Tensor | None = None

    @property
    def result(self) -> View:
        return View(self, self.tensor, self.geometry)

    @property
    def views(self) -> list[View]:
        """The arguments that depend on the input."""
        return [arg for arg in _flat((*self.args, *self.kwargs.values())) if isinstance(arg, View)]

    @property
    def constants(self) -> list[Tensor]:
        """The tensors that do not depend on the input."""
        given = _flat((*self.args, *self.kwargs.values(), self.before))
        return [arg for arg in given if isinstance(arg, Tensor)]

    @property
    def size(self) -> int:
        """Of the storage, in entries."""
        return _storage_size(self.tensor)

    @property
    def fills_storage(self) -> bool:
        return self.before is None or self.tensor.numel() == self.size

    def run(self, value: Callable[[View], Any]) -> Any:
        """The operation on stand-ins for its views. For ``MOVES`` these may be of any type."""
        if self.name in ("_to_copy", "clone"):
            return value(self.args[0])
        if self.name == "copy":
            return value(self.args[1]).expand(self.geometry[0])
        return self.function(*_mapped(self.args, View, value), **self.kwargs)

    def with_constants(self, change: Callable[[Tensor], Tensor]) -> Step:
        """The step with a ``change`` to each tensor that does not depend on the input."""
        args, before = _mapped((self.args, self.before), Tensor, change)
        kwargs = {name: _mapped(own, Tensor, change) for name, own in self.kwargs.items()}
        return replace(self, args=args, kwargs=kwargs, before=before)

    def stored(self, result: Tensor, before: Tensor | None = None) -> Tensor:
        """The flat storage that holds ``result`` in the place of this step's own."""
        storage = result.new_zeros(self.size) if before is None else before.clone()
        self.result.of(storage).copy_(result)
        return storage


class Tape(TorchDispatchMode):
    """Records, in its own thread, the steps that depend on ``source``.

    Attributes:
        steps: In order.
        decisions: The names of operations through which the input steered Python or a shape.
    """

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing compiles while it records, so torch's guard would only cost time.

    def __init__(self, source: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.decisions: list[str] = []
        self._latest: dict[int, Step] = {}
        self._constants: list[tuple[Tensor, int]] = []
        self._add(Step("input", None, (), {}, source, _geometry(source)))

    @contextmanager
    def recording(self) -> Iterator[Tape]:
        # Compiled code runs uncompiled under a tape; with fullgraph=True it has to be told.
        # Nothing is compiled before the compiler is imported, which would take a second here.
        eager = shared("stance", lambda: torch.compiler.set_stance("force_eager"))
        with eager if "torch._dynamo" in sys.modules else nullcontext(), self:
            yield self

    @property
    def cost(self) -> int:
        """The values that the steps wrote, and a share of the weights that they read."""
        written = sum(step.tensor.numel() for step in self.steps)
        return written + sum(tensor.numel() for tensor, _ in self._constants) // 64

    def view(self, tensor: Tensor) -> View | None:
        """``tensor`` as it is now, or None if it does not depend on the input."""
        step = self._latest.get(_key(tensor))
        return None if step is None else View(step, tensor, _geometry(tensor))

    @property
    def changed_a_constant(self) -> bool:
        """Whether a step's constant no longer holds what the step saw."""
        return any(tensor._version != version for tensor, version in self._constants)

    def is_current(self, view: View) -> bool:
        """Whether the tensor still holds what it held in ``view``."""
        return self._latest[_key(view.tensor)] is view.source

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "is_view", False):
            return function(*args, **(kwargs or {}))
        kwargs, name = kwargs or {}, function.__name__.partition(".")[0]
        tensors = [arg for arg in _flat((*args, *kwargs.values())) if isinstance(arg, Tensor)]
        keys = [_key(tensor) for tensor in tensors]
        if not any(key in self._latest for key in keys) or name.startswith(_BLANKS):
            return function(*args, **kwargs)
        own = _mapped(args, Tensor, lambda tensor: self.view(tensor) or tensor)
        named = {k: _mapped(v, Tensor, lambda t: self.view(t) or t) for k, v in kwargs.items()}
        tags = getattr(function, "tags", ())
        in_place = name.endswith("_") and torch.Tag.inplace_view not in tags
        changed = kwargs.get("out", args[0] if in_place else None)
        before: Step | Tensor | None = None
        if isinstance(changed, Tensor):
            before = self._latest.get(_key(changed))
            if before is None and changed.layout == torch.strided:
                before = changed.as_strided((_storage_size(changed),), (1,), 0).clone()
                own = (before.as_strided(*_geometry(changed)), *own[1:]) if in_place else own
        self._constants += [
            (t, t._version) for t in _flat(own) if isinstance(t, Tensor) and not t.is_inference()
        ]
        output = function(*args, **kwargs)
        results = [each for each in _flat([output]) if isinstance(each, Tensor)]
        by_value = torch.Tag.dynamic_output_shape in tags and (
            name != "index" or any(isinstance(index, View) for index in own[1])
        )
        if by_value or torch.Tag.data_dependent_output in tags:
            self.decisions.append(name)
        for place, result in enumerate(results):
            if result is changed or _key(result) not in keys:
                self._add(
                    Step(
                        name.rstrip("_"),
                        function,
                        own,
                        named,
                        result,
                        _geometry(result),
                        place,
                        before,
                    )
                )
        return output

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self._latest[_key(step.tensor)] = step


def identity(tensor: Tensor) -> Hashable:
    """Equal for tensors that show the same memory in the same way."""
    return _key(tensor), _geometry(tensor), tensor.dtype


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _key(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if _is_plain(tensor) else id(tensor)


def _storage_size(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _geometry(tensor: Tensor) -> Geometry:
    if not _is_plain(tensor):
        return torch.Size(), (), 0
    return tensor.shape, tensor.stride(), int(tensor.storage_offset())


# An operation's arguments nest one list deep, and torch's pytree would double the tape's cost.
def _flat(values: Any) -> list[Any]:
    return [v for each in values for v in (each if isinstance(each, list | tuple) else [each])]


def _mapped(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_mapped(each, kind, function) for each in value])
    return function(value) if isinstance(value, kind) else value
