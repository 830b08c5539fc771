"""Each of torch's operations as affine maps and activations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from captum_mip._model.tape import MOVES, Step, View
from captum_mip._rows.bounds.activations import CURVES, RELU, Activation, curve
from captum_mip._rows.bounds.affine import Affine

Activate = Callable[[Affine, Activation], Affine]

SELECTIONS = MOVES | set(
    [
        "_index_put_impl",
        "constant_pad_nd",
        "fill",
        "index_fill",
        "index_put",
        "masked_fill",
        "nan_to_num",
        "scatter",
        "tril",
        "triu",
        "where",
        "zero",
    ]
)
SUMS = frozenset(["add", "sub", "rsub", "neg"])
_POOLS = frozenset(
    [
        "_adaptive_avg_pool2d",
        "_adaptive_avg_pool3d",
        "avg_pool2d",
        "avg_pool3d",
        "cumsum",
        "index_add",
        "mean",
        "scatter_add",
        "sum",
        "upsample_bicubic2d",
        "upsample_bilinear2d",
        "upsample_linear1d",
    ]
)
_PRODUCTS = frozenset(
    ["_convolution", "addmm", "addmv", "baddbmm", "bmm", "convolution", "dot", "mm", "mv"]
)
_NORMS = frozenset(["native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"])
_KINKS = frozenset(
    [
        "_prelu_kernel",
        "abs",
        "clamp",
        "clamp_max",
        "clamp_min",
        "hardtanh",
        "leaky_relu",
        "maximum",
        "minimum",
        "relu",
    ]
)
_MAXIMA = frozenset(
    [
        "adaptive_max_pool2d",
        "adaptive_max_pool3d",
        "amax",
        "logsumexp",
        "max",
        "max_pool2d_with_indices",
        "max_pool3d_with_indices",
    ]
)
_SOFTMAXES = frozenset(["_softmax", "_log_softmax"])
NONLINEAR = _KINKS | _MAXIMA | _SOFTMAXES | set(CURVES)
_KNOWN = SELECTIONS | SUMS | _POOLS | _PRODUCTS | _NORMS | NONLINEAR | {"mul", "div"}
# Entries of a Jacobian that are held at once.
_VALUES_AT_ONCE = 2**22


class UnprovableError(Exception):
    """Why a function gets no proof, as a sentence for the user."""


def check(step: Step) -> None:
    """Raise unless :class:`Operation` covers ``step``."""
    name, views = step.name, step.views
    if not all(each.is_floating_point() for each in (step.tensor, *(v.tensor for v in views))):
        raise UnprovableError(f"The model compares or casts values of its input, in {name}.")
    factors = [
        arg for arg in step.args[name.startswith(("add", "badd")) :] if isinstance(arg, View)
    ]
    if (name in _PRODUCTS or name == "mul") and len(factors) > 1:
        raise UnprovableError(
            f"The model multiplies two values that depend on its input, in {name}."
        )
    is_varying = any(isinstance(arg, View) for arg in step.args[1:])
    is_odd = (
        (name == "div" and (is_varying or step.kwargs.get("rounding_mode")))
        or (name in _NORMS and (is_varying or step.args[5]))
        or (name in ("_prelu_kernel", "clamp", "clamp_min", "clamp_max") and is_varying)
        or (name == "softplus" and step.args[1:])
        or (name in ("index_put", "_index_put_impl") and any(step.args[3:4]))
        or (name == "scatter" and "reduce" in step.kwargs)
    )
    if name not in _KNOWN or is_odd or "out" in step.kwargs:
        raise UnprovableError(f"The model uses {name} in a form that bounds do not cover.")


def n_activations(step: Step) -> int:
    """No fewer than the units that ``step`` adds to the sources."""
    if step.name in _SOFTMAXES:
        return step.tensor.numel() * (step.tensor.shape[step.args[1]] + 1)
    if step.name in _MAXIMA:
        return _windows(step).numel()
    return 2 * step.tensor.numel() * (step.name in NONLINEAR)


class Operation:
    """Lowers one step. ``value`` gives its views, and ``activate`` adds a layer of units."""

    def __init__(self, step: Step, value: Callable[[View], Affine], activate: Activate) -> None:
        self._step, self._activate = step, activate
        self._values = {view: value(view) for view in step.views}
        self._shape = step.geometry[0]
        # Twice the unit roundoff; for float64, enough to cover the bounds' own arithmetic too.
        self._eps = max(torch.finfo(step.tensor.dtype).eps, 1e-13)

    def result(self, only_sign_matters: bool) -> Affine:
        """Rounding keeps the sign of a sum of two, and of a cast."""
        step, name = self._step, self._step.name
        if name in SELECTIONS:
            is_cast = any(view.tensor.dtype != step.tensor.dtype for view in self._values)
            return self._selection().rounded(self._eps * (is_cast and not only_sign_matters))
        if name in SUMS or name in ("mul", "div"):
            is_exact = only_sign_matters and name in SUMS and not step.kwargs and not step.args[2:]
            return self._pointwise(0 if is_exact else 2 * self._eps)
        if name in _NORMS:
            return self._batch_norm()
        if name in _POOLS or name in _PRODUCTS:
            return self._linear()
        if name in _KINKS:
            return self._kink()
        x = self._values[step.args[0]]
        if name in CURVES:
            is_tanh = step.kwargs.get("approximate") == "tanh"
            return self._curve(x, name + "_tanh" * is_tanh)
        if name in _SOFTMAXES:
            return self._softmax(x)
        if len(step.args) > 1 and isinstance(step.args[1], View | Tensor):
            raise UnprovableError(f"The model uses {name} in a form that bounds do not cover.")
        return self._largest(x, _windows(step), soft=name == "logsumexp")

    def _run(self, stand_ins: Sequence[Tensor]) -> Tensor:
        """The operation in float64 on the CPU, on stand-ins for its views."""
        step, given = self._step, dict(zip(self._values, stand_ins, strict=True))
        return step.with_constants(_on_cpu).run(lambda view: given[view].clone())

    def _zeros(self) -> list[Tensor]:
        return [torch.zeros(view.geometry[0], dtype=torch.float64) for view in self._values]

    def _selection(self) -> Affine:
        """Numbers in place of the entries show where each one goes."""
        zeros, joined = self._zeros(), Affine.joined(list(self._values.values()))
        numbers = torch.arange(1, len(joined) + 1).double().split([z.numel() for z in zeros])
        constants = self._run(zeros).flatten()
        found = self._run([n.view_as(z) for n, z in zip(numbers, zeros, strict=True)]).flatten()
        places = found.long().where(found != constants, len(joined) + 1 + torch.arange(len(found)))
        return Affine.joined([joined, Affine.constant(constants, joined.width)])[places - 1]

    def _broadcast(self, arg: Any) -> Affine:
        if isinstance(arg, View):
            value = self._values[arg]
            return value[torch.arange(len(value)).view(arg.geometry[0]).expand(self._shape)]
        constant = _on_cpu(torch.as_tensor(arg, dtype=self._step.tensor.dtype))
        return Affine.constant(
            constant.expand(self._shape), next(iter(self._values.values())).width
        )

    def _pointwise(self, rounding: float) -> Affine:
        step = self._step
        if step.name == "neg":
            return self._values[step.args[0]] * -1.0
        first, second = step.args[:2][:: -1 if step.name == "rsub" else 1]
        if step.name in SUMS:
            alpha = step.kwargs.get("alpha", step.args[2] if step.args[2:] else 1)
            factor = alpha if step.name == "add" else -alpha
            terms = self._broadcast(first), self._broadcast(second) * factor
            return terms[0].rounded(rounding) + terms[1].rounded(rounding)
        view, other = (first, second) if isinstance(first, View) else (second, first)
        factors = _on_cpu(torch.as_tensor(other, dtype=getattr(other, "dtype", torch.float64)))
        factors = factors.double().expand(self._shape) ** (-1 if step.name == "div" else 1)
        return (self._broadcast(view) * factors).rounded(rounding)

    def _batch_norm(self) -> Affine:
        view, *constants = self._step.args[:5]
        shape = (-1, *(1,) * (len(self._shape) - 2))
        weight, bias, mean, variance = (
            torch.tensor(blank).double() if each is None else _on_cpu(each).view(shape)
            for each, blank in zip(constants, (1, 0, 0, 1), strict=True)
        )
        factors = (weight / (variance + self._step.args[7]).sqrt()).expand(self._shape)
        terms = [self._values[view] * factors]
        terms += [
            Affine.constant(c.expand(self._shape), terms[0].width) for c in (bias, -mean * factors)
        ]
        first, *rest = (term.rounded(4 * self._eps) for term in terms)
        return sum(rest, first)

    def _linear(self) -> Affine:
        step, zeros = self._step, self._zeros()
        matrix = self._product() if len(zeros) == 1 and step.name in ("mm", "addmm") else None
        matrix = self._jacobian(zeros) if matrix is None else matrix
        # Half precision is summed in float32, and rounded once or twice at the ends.
        terms = int((matrix.indptr[1:] - matrix.indptr[:-1]).max()) + 2
        rounding = terms * min(self._eps, 2**-23) / 2 + 3 * self._eps + _product_rounding(step)
        joined = Affine.joined(list(self._values.values())).rounded(rounding)
        constants = Affine.constant(self._run(zeros), joined.width)
        return joined.mapped(matrix) + constants.rounded(rounding)

    def _product(self) -> sparse.csr_array | None:
        """The matrix of a plain linear layer, without a Jacobian's cost."""
        left, right = self._step.args[-2:]
        if self._step.kwargs or not isinstance(left, View):
            return None
        weights = sparse.csr_array(_on_cpu(right).numpy().T)
        return sparse.csr_array(sparse.block_diag([weights] * self._shape[0], format="csr"))

    def _jacobian(self, zeros: list[Tensor]) -> sparse.csr_array:
        output, pull = torch.func.vjp(lambda *each: self._run(each).flatten(), *zeros)[:2]
        widest = max(len(output), sum(zero.numel() for zero in zeros))
        blocks = []
        for some in torch.arange(len(output)).split(max(1, _VALUES_AT_ONCE // widest)):
            basis = torch.nn.functional.one_hot(some, len(output)).double()
            parts = [part.reshape(len(some), -1) for part in torch.func.vmap(pull)(basis)]
            blocks.append(sparse.csr_array(torch.cat(parts, dim=1).numpy()))
        return sparse.csr_array(sparse.vstack(blocks, format="csr"))

    def _kink(self) -> Affine:
        name, args = self._step.name, self._step.args
        x = self._broadcast(args[0])
        if name == "relu":
            return self._activate(x, RELU)
        if name in ("abs", "leaky_relu", "_prelu_kernel"):
            leak: Any = -1.0 if name == "abs" else args[1] if args[1:] else 0.01
            leak = _on_cpu(leak).expand(self._shape) if isinstance(leak, Tensor) else leak
            return (self._activate(x, RELU) * (1 - leak) + x * leak).rounded(2 * self._eps)
        limits = [*args[1:], *((-1, 1)[len(args) - 1 :] if name == "hardtanh" else [None])]
        low, high = (None, limits[0]) if name in ("clamp_max", "minimum") else limits[:2]
        if low is not None:
            x = self._broadcast(low) + self._activate(x - self._broadcast(low), RELU)
        if high is not None:
            x = self._broadcast(high) - self._activate(self._broadcast(high) - x, RELU)
        return x

    def _curve(self, x: Affine, name: str) -> Affine:
        """Torch's curves are right to a few roundings of their value, their argument or one."""
        unit = self._activate(x.rounded(4 * self._eps), curve(name)).rounded(4 * self._eps)
        blur = abs(Affine.constant(torch.ones(len(x)).double(), x.width).exact)
        blur = blur + abs(x.exact) if name.startswith("gelu") else blur
        return Affine(unit.exact, unit.error + blur * self._eps)

    def _largest(self, x: Affine, windows: Tensor, soft: bool) -> Affine:
        """max(a, b) is b + relu(a − b), and with a softplus it is log(eᵃ + eᵇ)."""
        while (pairs := windows.shape[1] // 2) > 0:
            first, second = x[windows[:, :pairs]], x[windows[:, pairs : 2 * pairs]]
            gap = first - second
            larger = second + (self._curve(gap, "softplus") if soft else self._activate(gap, RELU))
            rest = len(larger) + windows[:, 2 * pairs :]
            x = Affine.joined([larger, x])
            windows = torch.cat([torch.arange(len(larger)).view(-1, pairs), rest], dim=1)
        return x[windows].rounded(4 * self._eps * soft)

    def _softmax(self, x: Affine) -> Affine:
        """By way of the log-odds against each class."""
        dim, places = self._step.args[1], torch.arange(len(x)).view(self._shape)
        count = self._shape[dim]
        others = torch.stack([places.roll(turn, dim) for turn in range(1, count)], dim=-1)
        gaps = (x[others] - x[places[..., None].expand_as(others)]).rounded(count * self._eps)
        against = self._largest(gaps, torch.arange(len(gaps)).view(-1, count - 1), soft=True)
        if self._step.name == "_softmax":
            return self._curve(against * -1.0, "sigmoid").rounded(count * self._eps)
        return self._curve(against, "softplus") * -1.0


def _on_cpu(tensor: Tensor) -> Tensor:
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().cpu().to(dtype, copy=True)


def _product_rounding(step: Step) -> float:
    """Torch may round the factors of a float32 product to TensorFloat-32 or to bfloat16."""
    if step.name not in _PRODUCTS or step.tensor.dtype != torch.float32:
        return 0.0
    if "convolution" in step.name:
        return 2**-9 * step.tensor.is_cuda
    return {"highest": 0.0, "high": 2**-9, "medium": 2**-6}[torch.get_float32_matmul_precision()]


def _windows(step: Step) -> Tensor:
    """[results, members]: the entries of the argument that each result is the largest of."""
    shape = step.args[0].geometry[0]
    places = torch.arange(math.prod(shape)).view(shape)
    if "pool" not in step.name:
        given = step.args[1] if step.args[1:] and isinstance(step.args[1], int | list) else []
        dims = [given] if isinstance(given, int) else given or list(range(len(shape)))
        return places.movedim(dims, list(range(-len(dims), 0))).reshape(step.tensor.numel(), -1)
    count = 3 if "3d" in step.name else 2
    for dim in range(len(shape) - count, len(shape)):
        members = _members(step, dim - len(shape), shape[dim], step.geometry[0][dim])
        places = places[(slice(None),) * dim + (members,)].movedim(dim + 1, -1)
    return places.reshape(step.tensor.numel(), -1)


def _members(step: Step, dim: int, length: int, count: int) -> Tensor:
    """[count, members] along one side of a pooling. A member stands in for the padding."""
    results = torch.arange(count)[:, None]
    if "adaptive" in step.name:
        starts, ends = results * length // count, -(-(results + 1) * length // count)
        return (starts + torch.arange(int((ends - starts).max()))).minimum(ends - 1)
    given = [*step.args[1:5], *([[], [0], [1]][len(step.args) - 2 :])]
    size, stride, padding, dilation = (
        each[dim % len(each)] for each in (own or given[0] for own in given[:4])
    )
    members = results * stride - padding + dilation * torch.arange(size)
    inside = (members >= 0) & (members < length)
    return members.where(inside, members.where(inside, -1).amax(dim=1, keepdim=True))
