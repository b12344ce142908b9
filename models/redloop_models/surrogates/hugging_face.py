"""Image classifiers and backbones as transformers saves them, from the hub or a folder. No code of theirs is run."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch import Tensor, nn

from redloop_models.surrogates.bare import bare_from_transformers
from redloop_models.surrogates.classifiers import from_classifier
from redloop_models.surrogates.surrogate import Surrogate

_SETTINGS = ("config.json", "preprocessor_config.json")
# A configuration can also name code, kernels and paths to load.
_NOT_OF_THE_NETWORK = re.compile("^_|auto_map|implementation|quantization|trust_remote|use_pretrained|kernels|dtype")
_WITHOUT_CLASSIFIER = re.compile("(Model|ModelWithProjection|ForPreTraining|ForMaskedImageModeling)$")
_EXAMPLE = "such as microsoft/resnet-50"


@lru_cache(maxsize=4)
def load_hub(name: str) -> Surrogate:
    """By a name on huggingface.co. The first use downloads its weights."""
    return load_folder(downloaded(name), name)


def downloaded(name: str) -> Path:
    """Return the folder in the hub's cache that holds a model's settings and weights."""
    try:
        folder = Path(snapshot_download(name, allow_patterns=[*_SETTINGS, "model*.safetensors*"]))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(name, allow_patterns=["pytorch_model*.bin*"])
    except Exception as error:  # the hub's client raises many unrelated types
        raise ValueError(
            f"there is no such folder, and huggingface.co gave no such model ({type(error).__name__}). "
            f"Check the name, {_EXAMPLE}"
        ) from error
    return folder


def load_folder(folder: Path, name: str | None = None) -> Surrogate:
    """What `save_pretrained` wrote, for the model and for its image processor."""
    if missing := [file for file in _SETTINGS if not (folder / file).is_file()]:
        raise ValueError(f"it lacks {' and '.join(missing)}; save the model and its processor with save_pretrained")
    import transformers

    try:
        config = plain_config(folder)
        if any(_WITHOUT_CLASSIFIER.search(each) for each in config.architectures or ()):
            return bare_from_transformers(name or folder.absolute().name, folder, config)
        network = with_weights(transformers.AutoModelForImageClassification, folder, config)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        served = _Served(processor, network)
        channels = getattr(network.config, "num_channels", 3)
        height, width = served.prepare(torch.zeros(1, channels, 224, 224)).shape[2:]
        names = [str(label) for _, label in sorted(network.config.id2label.items())]
        return from_classifier(
            name or folder.absolute().name,
            served,
            size=(height, width),
            mean=[0.0] * channels,
            deviation=[1.0],
            any_size=True,
            class_names=() if all(label.startswith("LABEL_") for label in names) else names,
        )
    except Exception as error:  # as does transformers
        first_line = str(error).strip().partition("\n")[0]
        raise ValueError(f"it cannot be loaded as an image classifier or backbone, {_EXAMPLE}: {first_line}") from error


def plain_config(folder: Path) -> Any:
    """Return a saved model's configuration, without anything that could name code or a path to load."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    settings = _plain(json.loads((folder / _SETTINGS[0]).read_bytes()))
    if settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ValueError(f"transformers has no model of the type {settings.get('model_type')!r:.40}")
    return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)


def with_weights(kind: Any, folder: Path, config: Any) -> Any:
    """Return the network that one of transformers' Auto classes loads, in eval mode."""
    network, loading = kind.from_pretrained(
        folder, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if loading["missing_keys"]:  # transformers would fill them at random
        raise ValueError(f"its weights lack {min(loading['missing_keys'])}")
    return network.eval()


def is_multi_label(model: nn.Module) -> bool:
    """Whether it is a Hugging Face model that scores each class by itself."""
    configs = (each.network.config for each in model.modules() if isinstance(each, _Served))
    return any(each.problem_type == "multi_label_classification" and each.num_labels > 1 for each in configs)


def with_sigmoid(model: Surrogate) -> nn.Module:
    """The model as a pipeline would serve it, which ends in a sigmoid if it is multi-label."""
    return nn.Sequential(model, nn.Sigmoid()) if is_multi_label(model) else model


class _Served(nn.Module):
    """The network behind its own processor, which resizes, crops and normalises float tensors differentiably."""

    def __init__(self, processor: Any, network: Any) -> None:
        super().__init__()
        self.processor, self.network = processor, network

    def prepare(self, images: Tensor) -> Tensor:
        levels = images.float() * 255
        return self.processor(levels, input_data_format="channels_first", return_tensors="pt").pixel_values

    def forward(self, images: Tensor) -> Tensor:
        return self.network(pixel_values=self.prepare(images).contiguous(memory_format=torch.channels_last)).logits


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Numbers, single words and the class names."""

    def is_plain(value: object) -> bool:
        if isinstance(value, list):
            return all(map(is_plain, value))
        return not isinstance(value, str) or re.fullmatch(r"[\w-]*", value) is not None

    return {
        key: _plain(value) if isinstance(value, dict) and key != "id2label" else value
        for key, value in settings.items()
        if is_plain(value) and not _NOT_OF_THE_NETWORK.search(key) and key != "label2id"
    }
