"""The benchmark targets, from a folder that holds `targets.py`, their weights and their images."""

import importlib.util
import platform
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

TARGETS = ("tissue-strided", "tissue-pooled", "objects-resnet")
ROBUST = ("digits-hardened", "digits-certified")


@dataclass(frozen=True)
class Case:
    name: str
    target: nn.Module
    images: Tensor
    labels: Tensor


def load_case(folder: Path, name: str) -> Case:
    spec = importlib.util.spec_from_file_location("arena_targets", folder / "targets.py")
    assert spec and spec.loader
    targets = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(targets)
    images, labels = targets.load_images(targets.images_path(name))
    return Case(name, targets.load_model(name), images.float(), labels.long().flatten())


def hardware() -> str:
    """What a result was measured on."""
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.processor())
    return f"{processor}, {torch.get_num_threads()} thread(s), torch {torch.__version__}"
