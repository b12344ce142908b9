"""A model on this machine as a target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from redloop.errors import BadInput, one_line
from redloop.protocols.tensors import as_served
from redloop.schemas.targets import TargetSpec
from redloop_workers.model_outputs import as_numpy, chosen_output
from redloop_workers.model_sources import as_torch_module, is_code, is_saved_module, open_model, open_target
from redloop_workers.onnx_models import OnnxModel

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
    output: str | None = None  # what its rows are, where the model tells

    def __call__(self, images: np.ndarray) -> list[Any]:
        size = min(max(_PIXELS_A_CHUNK // (images.shape[2] * images.shape[3]), 1), _LARGEST_CHUNK)
        chunks = [images[start : start + size] for start in range(0, len(images), size)]
        outputs = ((self.predict(as_served(self.spec, chunk)), len(chunk)) for chunk in chunks)
        return [row for output, count in outputs for row in _rows(output, count, self.spec.output_name)]


def load_model(source: str, spec: TargetSpec) -> LocalModel:
    is_onnx = source.endswith(".onnx")
    is_published = not (is_onnx or is_code(source) or is_saved_module(source))
    if is_published and (spec.mean or spec.std or spec.range or spec.layout != "nchw" or spec.eight_bit):
        raise BadInput(f"{source} brings its own layout and normalisation; leave those settings out")
    _require_arrays(spec)
    try:
        if is_onnx:
            return LocalModel(OnnxModel(source, spec.input_name, spec.output_name), spec)
        if is_published and (detector := _detector(source, spec)):
            return detector
        model = open_target(source)
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {error}") from error
    if not is_published:
        return in_memory(model, spec)
    from redloop_models.devices import choose_device
    from redloop_models.surrogates.hugging_face import is_multi_label, with_sigmoid

    network = with_sigmoid(model.on(choose_device()))
    names = [one_line(name, 200) or "?" for name in model.class_names]
    return LocalModel(_torch(network), spec, network, names, "tags" if is_multi_label(model) else None)


def in_memory(model: Callable[[Any], Any], spec: TargetSpec) -> LocalModel:
    """A torch module, which stays on its device, or a function of a NumPy batch."""
    _require_arrays(spec)
    if (network := as_torch_module(model)) is not None:
        return LocalModel(_torch(network, spec.output_name), spec, network)
    return LocalModel(lambda batch: chosen_output(model(batch), len(batch), spec.output_name), spec)


def torch_module(source: str) -> "nn.Module":
    """From `FILE.py:NAME`, for an attack that needs gradients."""
    try:
        found = open_model(source)
    except Exception as error:
        raise BadInput(f"{source} cannot be loaded: {error}") from error
    if (network := as_torch_module(found)) is None:
        raise BadInput(f"{source} is a {type(found).__name__}, and must be a torch.nn.Module")
    return network


def _detector(source: str, spec: TargetSpec) -> LocalModel | None:
    from redloop_workers.local_detectors import LocalDetector, saved_detector

    folder = saved_detector(source)
    return LocalModel(LocalDetector(folder), spec, output="boxes") if folder else None


def _require_arrays(spec: TargetSpec) -> None:
    if spec.dtype == "png":
        raise BadInput("a local model takes arrays; for 8-bit pixels use dtype uint8")


def _torch(network: "nn.Module", output_name: str | None = None) -> Callable[[np.ndarray], Any]:
    import torch

    from redloop_models.devices import choose_device
    from redloop_workers.torch_models import TorchModel, weights_of

    device = choose_device(next((each.device for each in weights_of(network) if each.ndim), "cpu"))
    model = TorchModel(network, output_name)

    @torch.no_grad()
    def predict(batch: np.ndarray) -> Any:
        return model(torch.from_numpy(batch).to(device))

    return predict


def _rows(output: Any, count: int, name: str | None = None) -> list[Any]:
    """From a row for each image, or from a mapping of columns."""
    if isinstance(output, Mapping):
        columns = {key: _rows(value, count) for key, value in output.items() if _length(value) == count}
        return [{key: column[number] for key, column in columns.items()} for number in range(count)]
    if _length(output) != count:
        if count == 1 and hasattr(output, "shape"):  # `squeeze` has removed the batch
            return [as_numpy(output)]
        raise ValueError(f"it must give a row for each of {count} images, and gave {one_line(output, 100)}")
    return [row.get(name, row) if name and isinstance(row, dict) else row for row in as_numpy(output)]


def _length(output: Any) -> int | None:
    is_array = hasattr(output, "shape") and len(output.shape) > 0
    return len(output) if is_array or isinstance(output, list | tuple) else None
