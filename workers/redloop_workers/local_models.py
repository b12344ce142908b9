"""A model on this machine as a target."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from redloop.errors import BadInput, one_line
from redloop.protocols.tensors import as_served
from redloop.schemas.targets import TargetSpec
from redloop_workers.model_sources import is_code, is_torch_module, open_model

if TYPE_CHECKING:
    from torch import nn

_PIXELS_A_CHUNK, _LARGEST_CHUNK = 2**20, 256


@dataclass(frozen=True)
class LocalModel:
    """Called on N x C x H x W float32 in [0, 1], it gives the model's row for each image, in whatever form."""

    predict: Callable[[np.ndarray], Any]
    spec: TargetSpec  # how it takes its pixels
    network: "nn.Module | None" = None
    class_names: Sequence[str] = ()

    def __call__(self, images: np.ndarray) -> list[Any]:
        size = min(max(_PIXELS_A_CHUNK // (images.shape[2] * images.shape[3]), 1), _LARGEST_CHUNK)
        chunks = [images[start : start + size] for start in range(0, len(images), size)]
        outputs = ((self.predict(as_served(self.spec, chunk)), len(chunk)) for chunk in chunks)
        return [row for output, count in outputs for row in _rows(output, count, self.spec.output_name)]


def load_model(source: str, spec: TargetSpec) -> LocalModel:
    is_onnx = source.endswith(".onnx")
    is_published = not (is_onnx or is_code(source))
    if is_published and (spec.mean or spec.std or spec.range or spec.layout != "nchw" or spec.eight_bit):
        raise BadInput(f"{source} brings its own layout and normalisation; leave those settings out")
    _require_arrays(spec)
    try:
        if is_onnx:
            return LocalModel(_onnx(source, spec), spec.model_copy(update={"output_name": None}))
        model = open_model(source)
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {error}") from error
    if not is_published:
        return in_memory(model, spec)
    from redloop_models.devices import choose_device

    network = model.on(choose_device())
    return LocalModel(_torch(network), spec, network, [one_line(name, 200) or "?" for name in model.class_names])


def in_memory(model: Callable[[Any], Any], spec: TargetSpec) -> LocalModel:
    """A torch module, which stays on its device, or a function of a NumPy batch."""
    _require_arrays(spec)
    network: Any = model if is_torch_module(model) else None
    return LocalModel(model if network is None else _torch(network), spec, network)


def torch_module(source: str) -> "nn.Module":
    """From `FILE.py:NAME`, for an attack that needs gradients."""
    try:
        found = open_model(source)
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {error}") from error
    if not is_torch_module(found):
        raise BadInput(f"{source} is a {type(found).__name__}, and must be a torch.nn.Module")
    return found


def _require_arrays(spec: TargetSpec) -> None:
    if spec.dtype == "png":
        raise BadInput("a local model takes arrays; for 8-bit pixels use dtype uint8")


def _torch(network: "nn.Module") -> Callable[[np.ndarray], Any]:
    import torch

    from redloop_models.devices import choose_device

    device = choose_device(next((each.device for each in (*network.parameters(), *network.buffers())), "cpu"))

    @torch.no_grad()
    def predict(batch: np.ndarray) -> Any:
        training = [module for module in network.modules() if module.training]
        if training:
            network.eval()
        try:
            return network(torch.from_numpy(batch).to(device))
        finally:
            for module in training:  # its owner may go on training it
                module.training = True

    return predict


def _onnx(source: str, spec: TargetSpec) -> Callable[[np.ndarray], Any]:
    try:
        import onnxruntime
    except ImportError as error:
        raise ValueError("it needs ONNX Runtime: install redloop with the extra 'onnx'") from error

    session = onnxruntime.InferenceSession(source)
    tensor, outputs = session.get_inputs()[0], [spec.output_name] if spec.output_name else None

    def predict(batch: np.ndarray) -> list[Any]:
        parts = np.split(batch, len(batch)) if tensor.shape[0] == 1 else [batch]  # exports often fix it at 1
        return [row for part in parts for row in session.run(outputs, {spec.input_name or tensor.name: part})[0]]

    return predict


def _rows(output: Any, count: int, name: str | None = None) -> list[Any]:
    """From a row for each image, or from several such outputs in a mapping or a tuple."""
    if isinstance(output, Mapping):
        if name in output or "logits" in output:
            return _rows(output[name if name in output else "logits"], count)
        columns = {key: _rows(value, count) for key, value in output.items() if _length(value) == count}
        return [{key: column[number] for key, column in columns.items()} for number in range(count)]
    if isinstance(output, tuple) and output and (getattr(output[0], "ndim", 0) > 1 or len(output) != count):
        return _rows(output[0], count)
    if _length(output) != count:
        if count == 1 and hasattr(output, "shape"):  # `squeeze` has removed the batch
            return [_plain(output)]
        raise ValueError(f"it must give a row for each of {count} images, and gave {one_line(output, 100)}")
    rows = [_plain(row) for row in _plain(output)]
    return [row.get(name, row) if name and isinstance(row, dict) else row for row in rows]


def _length(output: Any) -> int | None:
    is_array = hasattr(output, "shape") and len(output.shape) > 0
    return len(output) if is_array or isinstance(output, list | tuple) else None


def _plain(value: Any) -> Any:
    """Any framework's tensor as a NumPy array, at any depth."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy(force=True)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return np.asarray(value) if hasattr(value, "__array__") and not isinstance(value, np.generic) else value
