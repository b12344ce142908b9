"""A GPU in name only. Its tensors are computed on the CPU, and are held to CUDA's rules for mixing devices.

It knows nothing of CUDA's kernels, memory or precision, and it sees only the thread that entered it.
"""

from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_REAL_GENERATOR = torch.Generator
# These take tensors of two devices, and their result is where the first is.
_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "tensor_split", "_has_compatible_shallow_copy_type"}


class DevicesMet(BaseException):
    """Not an Exception, so that no fallback in the product can swallow it."""


class _Generator(_REAL_GENERATOR):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = GPU if _is_gpu(device) else CPU
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return self.place


class PretendedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations = 0  # how many ran on it
        self.stream = _Stream()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            return _attribute(function, args)
        if name in ("to", "cuda", "cpu", "type_as"):
            return _moved(name, args, kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and _on_gpu(args[0]):
            if not kwargs.get("force"):
                raise DevicesMet("a tensor on the GPU cannot become a NumPy array")
            return function(*args, **kwargs).copy()

        asked = kwargs.get("device")
        if asked is not None and _is_gpu(asked):
            kwargs["device"] = CPU
        on_gpu = _is_gpu(asked) if asked is not None else _place(name, args, kwargs)
        if (generator := kwargs.get("generator")) is not None and _is_gpu(generator.device) != on_gpu:
            raise DevicesMet(f"{name} was given a generator of another device")
        result = function(*args, **kwargs)
        if asked is not None and name in ("as_tensor", "asarray") and _on_gpu(result) != on_gpu:
            result = result.clone()
        if on_gpu:
            self.operations += 1
            for tensor in _tensors(result):
                _put_on_gpu(tensor)
        return result


def _place(name, args, kwargs):
    """Whether the result is on the GPU. Raises if CUDA would refuse the operands."""
    if name in _ACROSS_DEVICES or name.startswith("new_") or name in ("tensor", "as_tensor", "__deepcopy__"):
        return bool(args) and isinstance(args[0], Tensor) and _on_gpu(args[0])
    operands = _tensors((args, kwargs))
    if name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
        indices = [index for index in _tensors(args[1]) if index.ndim or index.dtype == torch.bool]
        # The CPU may index the GPU, and a plain slice is copied from anywhere.
        operands = [args[0], *filter(_on_gpu, indices), *(_tensors(args[2:]) if indices else [])]
    on_gpu = any(map(_on_gpu, operands))
    changes_first = (name.endswith("_") and not name.endswith("__")) or name in ("__iadd__", "__imul__", "__isub__")
    # A lone number on the CPU goes with anything, unless it is the one to be changed.
    strays = [each for each in operands if not _on_gpu(each) and (each.ndim or (changes_first and each is args[0]))]
    if on_gpu and strays:
        raise DevicesMet(f"{name} was given a tensor of shape {tuple(strays[0].shape)} on the CPU, and one on the GPU")
    return on_gpu


def _attribute(function, args):
    name, on_gpu = getattr(function.__self__, "__name__", ""), _on_gpu(args[0])
    if on_gpu and name in ("device", "is_cuda", "is_cpu"):
        return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
    result = function(*args)
    if on_gpu and isinstance(result, Tensor):
        _put_on_gpu(result)
    return result


def _moved(name, args, kwargs):
    tensor, *rest = args
    device, dtype = {"cuda": GPU, "cpu": CPU}.get(name, kwargs.get("device")), kwargs.get("dtype")
    for each in rest if name in ("to", "type_as") else ():
        if isinstance(each, Tensor):
            device, dtype = GPU if _on_gpu(each) else each.device, each.dtype
        elif isinstance(each, torch.dtype):
            dtype = each
        elif isinstance(each, str | torch.device):
            device = each
    on_gpu = _on_gpu(tensor) if device is None else _is_gpu(device)
    result = tensor.to(
        device=CPU if on_gpu else device,
        dtype=dtype,
        copy=kwargs.get("copy", False) or on_gpu != _on_gpu(tensor),
        memory_format=kwargs.get("memory_format") or torch.preserve_format,
    )
    return _put_on_gpu(result) if on_gpu else result


def _tensors(nested):
    if isinstance(nested, Tensor):
        return [nested]
    parts = nested.values() if isinstance(nested, dict) else nested if isinstance(nested, tuple | list) else ()
    return [tensor for part in parts if not isinstance(part, int | float) for tensor in _tensors(part)]


def _is_gpu(device):
    return torch.device(device).type == "cuda"


def _on_gpu(tensor):
    # The mark is on the storage, so that views and parameters share it.
    return getattr(_storage(tensor), "on_gpu", False)


def _put_on_gpu(tensor):
    _storage(tensor).on_gpu = True
    return tensor


def _storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


class _Stream:
    def wait_stream(self, other):
        pass

    def is_capturing(self):
        return False


@contextmanager
def _on_stream(gpu, stream):
    before, gpu.stream = gpu.stream, stream
    try:
        yield
    finally:
        gpu.stream = before


@contextmanager
def _failing_capture(gpu, graph, stream, **_):
    """As torch's own does, it leaves its stream current."""
    gpu.stream = stream
    yield
    raise RuntimeError("a pretended GPU captures no graph")


@contextmanager
def pretended_gpu():
    gpu = PretendedGpu()
    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda *_: "Pretended GPU",
        "is_bf16_supported": lambda **_: True,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda *_: None,
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": lambda _: None,
        "get_rng_state": lambda *_: torch.get_rng_state(),
        "set_rng_state": lambda *_: None,
        "device": nullcontext,
        "Stream": _Stream,
        "current_stream": lambda *_: gpu.stream,
        "stream": partial(_on_stream, gpu),
        "CUDAGraph": object,
        "graph": partial(_failing_capture, gpu),
    }
    with pytest.MonkeyPatch.context() as patch, gpu:
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch.accelerator, "current_stream", stand_ins["current_stream"])
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        yield gpu
