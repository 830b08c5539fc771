"""A stand-in for a GPU: a device whose tensors are computed on the CPU.

Like CUDA, it refuses operations that mix devices. It counts the times that the host reads it.
"""

from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "pretend"
aten = torch.ops.aten
waits = []


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        own = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            inner.stride(),
            inner.storage_offset(),
            dtype=inner.dtype,
            device=f"{NAME}:0",
            storage_size=inner.untyped_storage().nbytes(),
        )
        own.inner = inner
        return own

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Remote({self.inner})"

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, *args, **(kwargs or {}))


def _run(function, *args, **kwargs):
    name = function.overloadpacket.__name__.strip("_")
    stays = "device" not in kwargs or torch.device(kwargs["device"]).type == NAME
    # Indices may stay on the CPU, and so may single numbers.
    values = (args[0], *args[2:]) if name in ("index", "index_put", "index_put_impl") else args
    tensors = [t for t in tree_leaves((values, kwargs)) if isinstance(t, torch.Tensor)]
    may_mix = name in ("copy", "to_copy") or name.endswith("_like") or name.startswith("new_")
    if not may_mix and any(not isinstance(t, Remote) and t.dim() for t in tensors):
        raise RuntimeError(f"{function} got tensors on the CPU and on {NAME}.")
    by_mask = name.startswith("index") and any(
        isinstance(t, Remote) and t.dtype == torch.bool for t in tree_leaves(args[1:2])
    )
    by_value = name != "index" and torch.Tag.dynamic_output_shape in function.tags
    to_host = (name == "to_copy" and not stays) or (name == "copy" and args[0].is_cpu)
    if by_mask or by_value or to_host or torch.Tag.data_dependent_output in function.tags:
        waits.append(name)
    plain_args, plain = tree_map_only(Remote, lambda t: t.inner, (args, kwargs))
    if "device" in plain:
        plain["device"] = torch.device("cpu")
    found = function(*plain_args, **plain)
    found = tree_map_only(torch.Tensor, Remote, found) if stays else found
    return return_and_correct_aliasing(function, args, kwargs, found)


_kernels, _fallbacks = (torch.library.Library(space, "IMPL") for space in ("aten", "_"))


def install():
    """Make it torch's accelerator for the rest of the process."""
    _setup_privateuseone_for_python_backend(NAME)
    torch.pretend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    ranges = aten.arange.default, aten.arange.start, aten.arange.start_step, aten.randperm.default
    for factory in (aten.empty.memory_format, aten.empty_strided.default, *ranges):
        _kernels.impl(factory, partial(_made, factory), "PrivateUse1")
    _fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _kernels.impl("_copy_from", lambda a, b, *_: _run(aten.copy_.default, b, a), "PrivateUse1")


def _made(factory, *args, **kwargs):
    return Remote(factory(*args, **kwargs | {"device": "cpu"}))
