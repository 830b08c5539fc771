"""Outputs that are probabilities: see that they are, and get their logits back.

Only the operations that made an output decide how it is read, and never its values. The
logits are caught on their way in, because a saturated probability has lost both its value
and its gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_mip._model.tape import MOVES, Step, Tape, View

# Up to this many classes, log-odds are taken from all pairs, a form that bounds can follow.
_PAIRWISE_CLASSES = 32
_SQUASHES = ("_softmax", "_log_softmax", "sigmoid", "log_sigmoid_forward")
# Past a product with weights, a sigmoid no longer bounds the output.
_PRODUCTS = ("mm", "mv", "dot", "conv", "linear", "rnn", "norm")

# From a squash's step, and −1 if its complement was taken, a stand-in for its result.
Leaf = Callable[[Step, int], Tensor]


@dataclass(frozen=True)
class Squash:
    """How an output holds probabilities.

    Attributes:
        exclusive: Its columns are rival classes, and not independent labels.
        is_log: It holds their logarithms.
        is_sigmoid: Each column is a decision of its own, split at one half.
    """

    exclusive: bool
    is_log: bool = False
    is_sigmoid: bool = False


NAMED = {
    "logits": None,
    "softmax": Squash(exclusive=True),
    "log_softmax": Squash(exclusive=True, is_log=True),
    "sigmoid": Squash(exclusive=False, is_sigmoid=True),
}


@dataclass(frozen=True)
class Origins:
    """An output whose entries all come unchanged from the squashes ``steps``.

    ``replay`` gives the output with stand-ins for their results. ``sign`` is −1 for
    complements, 1 − p, and 0 for a probability beside its own complement.
    """

    steps: frozenset[Step]
    replay: Callable[[Leaf, int], Tensor]
    is_log: bool
    sign: int = 1

    def squash(self, shape: torch.Size, class_dim: int) -> Squash:
        """``shape`` is the one in which the output has its columns along ``class_dim``."""
        if all("sigmoid" in step.name for step in self.steps):
            return Squash(self.sign == 0, self.is_log, is_sigmoid=self.sign != 0)
        if len(self.steps) > 1 or self.sign != 1:
            return Squash(False, self.is_log)
        ids = self.replay(_distributions, 1).reshape(shape)
        is_one = ids.shape[class_dim] > 1 and bool((ids.diff(dim=class_dim) == 0).all())
        return Squash(is_one, self.is_log)


def origins(view: View | None) -> Origins | None:
    """Where ``view`` comes from, if it holds probabilities and nothing else."""
    found = None if view is None else _of_step(view.source)
    if view is None or found is None:
        return None
    return replace(found, replay=lambda leaf, sign: view.of(found.replay(leaf, sign)))


def _of_step(step: Step) -> Origins | None:
    """The origins of a step's whole storage."""
    found = _of_result(step)
    if found is None or step.fills_storage:
        return found and replace(found, replay=lambda *a: step.stored(found.replay(*a)))
    if isinstance(step.before, Tensor):  # A blank that is being filled, column by column.
        return replace(found, replay=lambda *a: step.stored(found.replay(*a)))
    rest = None if step.before is None else _of_step(step.before)
    if rest is None or rest.is_log != found.is_log:
        return None
    return Origins(
        found.steps | rest.steps,
        lambda *a: step.stored(found.replay(*a), rest.replay(*a)),
        found.is_log,
        _joint_sign([found, rest]),
    )


def _of_result(step: Step) -> Origins | None:
    name, views = step.name, step.views
    if name in _SQUASHES:
        return Origins(frozenset([step]), lambda leaf, sign: leaf(step, sign), "log" in name)
    if name in ("exp", "log") or _is_complement(step):
        inner = origins(views[0])
        if inner is None or inner.is_log != (name == "exp"):
            return None
        if name in ("exp", "log"):
            return replace(inner, is_log=name == "log")
        return replace(inner, replay=lambda leaf, sign: inner.replay(leaf, -sign), sign=-inner.sign)
    if name not in MOVES or not step.tensor.is_floating_point():
        return None
    views = [view for view in views if name != "copy" or view is step.args[1]]
    parts = {view: found for view in views if (found := origins(view))}
    joins_constants = name in ("cat", "stack") and len(views) < len(step.args[0])
    if joins_constants or len(parts) < len(views) or len({p.is_log for p in parts.values()}) != 1:
        return None
    return Origins(
        frozenset().union(*(part.steps for part in parts.values())),
        lambda *a: step.run(lambda view: parts[view].replay(*a)),
        parts[views[0]].is_log,
        _joint_sign(list(parts.values())),
    )


def _is_complement(step: Step) -> bool:
    if step.name not in ("rsub", "sub") or len(step.views) != 1 or step.kwargs or step.args[2:]:
        return False
    one = step.args[step.name == "rsub"]
    return not isinstance(one, View) and bool(torch.as_tensor(one).eq(1).all())


def _joint_sign(parts: list[Origins]) -> int:
    is_pair = len(parts) == 2 and parts[0].steps == parts[1].steps
    return 0 if is_pair and parts[0].sign == -parts[1].sign else parts[0].sign


def _distributions(step: Step, _: int) -> Tensor:
    """For each entry of a softmax, the number of the distribution that it belongs to."""
    logits, dim = step.args[0].tensor, step.args[1]
    first = logits.narrow(dim, 0, 1)
    return torch.arange(first.numel(), device=first.device).view(first.shape).expand_as(logits)


def caught(tape: Tape, output: Tensor, as_odds: bool) -> Tensor | None:
    """The logits behind ``output``, or each entry's log-odds. None if they cannot be had."""
    found = origins(tape.view(output))
    if found is None:
        return None
    for step in found.steps:
        logits = step.args[0]
        if not tape.is_current(logits) or logits.tensor.requires_grad != output.requires_grad:
            return None

    def leaf(step: Step, sign: int) -> Tensor:
        logits = _widened(step.args[0].tensor)
        if "sigmoid" in step.name:
            return logits * (sign if as_odds else sign / 2)
        return sign * _log_odds(logits, step.args[1]) if as_odds else logits

    return found.replay(leaf, 1)


def inverted(output: Tensor, squash: Squash, class_dim: int, as_odds: bool) -> Tensor:
    """As :func:`caught`, from the probabilities alone. A saturated one has no gradient."""
    output = _widened(output)
    tiny = torch.finfo(output.dtype).tiny
    logs = output if squash.is_log else output.clamp_min(tiny).log()
    if not as_odds:
        return logs
    if squash.exclusive:
        return _log_odds(logs, class_dim)
    return logs - (-logs.expm1()).clamp_min(tiny).log()


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _log_odds(logits: Tensor, dim: int) -> Tensor:
    """log(p / (1 − p)) for each class of a softmax, also where p rounds to one."""
    logits = logits.movedim(dim, -1).nan_to_num(torch.nan, neginf=-1e30)
    count = logits.shape[-1]
    if count <= _PAIRWISE_CLASSES:
        classes = torch.arange(count, device=logits.device)
        others = logits[..., (classes[:, None] + classes[1:]) % count] - logits[..., None]
        return -(others[..., 0] if count == 2 else others.logsumexp(dim=-1)).movedim(-1, dim)
    logs, top = logits.log_softmax(dim=-1), logits.argmax(dim=-1, keepdim=True)
    rest = logs.scatter(-1, top, -torch.inf)
    complements = (-rest.exp()).log1p().scatter(-1, top, rest.logsumexp(dim=-1, keepdim=True))
    return (logs - complements).movedim(-1, dim)


def is_written_softmax(view: View | None) -> bool:
    """Whether ``view`` is an exponential over a sum."""
    step = _past_moves(view)
    if step is None or step.name != "div" or len(step.views) != 2:
        return False
    return [view.source.name for view in step.views] == ["exp", "sum"]


def _past_moves(view: View | None) -> Step | None:
    step = None if view is None else view.source
    while step is not None and step.name in MOVES and len(step.views) == 1:
        step = step.views[0].source
    return step


def may_hold_labels(tape: Tape, view: View) -> bool:
    """Whether ``view`` was made of sigmoids in some other way, as by averaging or clamping."""
    made: set[Step] = set()
    of_exp: set[Step] = set()
    for step in tape.steps[1:]:
        sources = [each.source for each in step.views]
        if any(word in step.name for word in _PRODUCTS):
            continue
        if step.name == "exp" or (step.name in ("add", "clamp") and sources[0] in of_exp):
            of_exp.add(step)
        is_written = step.name in ("div", "reciprocal") and sources[-1] in of_exp
        joins = any if step.name in MOVES else all
        is_sigmoid = "sigmoid" in step.name and step.fills_storage  # And not a cell's gate.
        if is_sigmoid or is_written or joins(source in made for source in sources):
            made.add(step)
    return view.source in made
