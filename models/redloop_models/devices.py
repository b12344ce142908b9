"""Where the networks run, at what precision, and how many images at a time."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import torch

Result = TypeVar("Result")

# Input pixels a chunk. A CPU is fastest while activations stay in its cache, a GPU when it is full.
_CHUNK_PIXELS = {"cpu": 2**18, "cuda": 2**23}


def choose_device(device: torch.device | str | None = None) -> torch.device:
    """The device asked for, or else CUDA when present."""
    chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if chosen.type == "cuda":
        _prepare_cuda()
    return chosen


def _prepare_cuda() -> None:
    # By default a convolution's inputs are rounded to TF32's 10 bits, which moves a logit by more than a small margin.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    # Newer versions of torch send a few operations through Triton, which fails on a machine with no C compiler.
    if (native := getattr(torch.backends, "python_native", None)) and native.triton.enabled:
        native.triton.enabled = False


def can_compile(device: torch.device) -> bool:
    """`torch.compile` pays on CUDA alone, where it needs Triton, a C compiler and Python's headers."""
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return device.type == "cuda" and headers and bool(find_spec("triton") and shutil.which(os.getenv("CC", "gcc")))


def device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU x{torch.get_num_threads()}"


def lasting_fault() -> str | None:
    """After some CUDA errors, every later call in the process fails too. This is that error, if there was one."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def release_memory() -> None:
    """Give the GPU's unused memory back, for other processes."""
    torch.cuda.empty_cache()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Run networks in bfloat16 where that is faster. It blurs changes below about 1/255 a pixel."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False)


def chunk_size(device: torch.device, pixels: int) -> int:
    """How many images of so many pixels to put through a network at once."""
    return max(1, _CHUNK_PIXELS.get(device.type, _CHUNK_PIXELS["cpu"]) // pixels)


def in_chunks(work: Callable[[slice], Result], count: int, size: int) -> list[Result]:
    """Call `work` on consecutive slices of `count` rows, and halve them whenever the device's memory runs out."""
    results: list[Result] = []
    start = 0
    while start < count:
        stop = min(start + size, count)
        try:
            results.append(work(slice(start, stop)))
            start = stop
        except torch.OutOfMemoryError:
            if stop - start == 1:
                raise
            size = (stop - start) // 2
    return results
