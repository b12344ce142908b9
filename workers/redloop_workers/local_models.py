"""A model on this machine as a target, for a dry run. Only the command line loads one, never a request."""

import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from redloop.errors import BadInput
from redloop.protocols.requests import as_served
from redloop.schemas.targets import TargetSpec
from redloop_models.devices import choose_device
from redloop_models.surrogates import load_timm
from redloop_workers.model_server import Model

_CHUNK = 16


def load_model(source: str, spec: TargetSpec) -> Model:
    """`timm/NAME`, `FILE.onnx` or `FILE.py:NAME`. It gets its pixels as `spec` says."""
    if source.startswith("timm/") and (spec.mean or spec.std or spec.range or spec.layout != "nchw" or spec.eight_bit):
        raise BadInput("a timm model brings its own layout and normalisation; leave those settings out")
    if spec.dtype == "png":
        raise BadInput("a local model takes arrays; for 8-bit pixels use dtype uint8")
    try:
        if source.startswith("timm/"):
            model = _torch(load_timm(source).on(choose_device()))
        else:
            model = _onnx(source, spec) if source.endswith(".onnx") else _python(source)
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {error}") from error
    return lambda images: np.concatenate(
        [model(as_served(spec, images[start : start + _CHUNK])) for start in range(0, len(images), _CHUNK)]
    )


def _torch(network: torch.nn.Module) -> Model:
    device = next((weight.device for weight in network.eval().parameters()), torch.device("cpu"))
    return torch.no_grad()(lambda batch: network(torch.from_numpy(batch).to(device)).numpy(force=True))


def _onnx(source: str, spec: TargetSpec) -> Model:
    try:
        import onnxruntime
    except ImportError as error:
        raise ValueError("it needs ONNX Runtime: install redloop with the extra 'onnx'") from error

    session = onnxruntime.InferenceSession(source)
    tensor, outputs = session.get_inputs()[0], [spec.output_name] if spec.output_name else None

    def predict(batch: np.ndarray) -> np.ndarray:
        parts = np.split(batch, len(batch)) if tensor.shape[0] == 1 else [batch]  # exports often fix it at 1
        return np.concatenate([session.run(outputs, {spec.input_name or tensor.name: part})[0] for part in parts])

    return predict


def torch_module(source: str) -> torch.nn.Module:
    """From `FILE.py:NAME`, for an attack that needs gradients."""
    try:
        found = _named(source)
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {error}") from error
    if not isinstance(found, torch.nn.Module):
        raise BadInput(f"{source} is a {type(found).__name__}, and must be a torch.nn.Module")
    return found


def _python(source: str) -> Model:
    found = _named(source)
    return _torch(found) if isinstance(found, torch.nn.Module) else lambda batch: np.asarray(found(batch))


def _named(source: str) -> Any:
    file, _, name = source.rpartition(":")
    sys.path.append(str(Path(file).absolute().parent))  # for the modules beside it
    found: Any = runpy.run_path(file).get(name)
    if not callable(found):
        raise ValueError(f"the file has no module or function called {name!r}")
    return found
