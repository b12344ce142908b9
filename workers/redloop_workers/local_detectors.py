"""An object detector that transformers has saved, as a target on this machine."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from redloop_models.devices import choose_device
from redloop_models.surrogates import hugging_face
from redloop_workers.model_sources import is_on_hub

_LEAST_SCORE = 0.02  # far under any confidence, so that the search sees a box fade


def saved_detector(source: str) -> Path | None:
    """Return the folder of a published or saved model, if it is a detector."""
    if source.startswith("timm/"):
        return None
    folder = hugging_face.downloaded(source) if is_on_hub(source) else Path(source)
    if not (config := folder / "config.json").is_file():
        return None
    return folder if "ForObjectDetection" in str(json.loads(config.read_bytes()).get("architectures")) else None


class LocalDetector:
    """Answers as transformers' pipeline does, behind the model's own processor."""

    def __init__(self, folder: Path) -> None:
        import transformers

        config = hugging_face.plain_config(folder)
        network = hugging_face.with_weights(transformers.AutoModelForObjectDetection, folder, config)
        self._network = network.to(choose_device())
        self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

    def __call__(self, images: np.ndarray) -> list[list[dict[str, Any]]]:
        return [self._boxes(torch.tensor(image)) for image in images]

    @torch.no_grad()
    def _boxes(self, image: torch.Tensor) -> list[dict[str, Any]]:
        levels = (255 * image.expand(3, -1, -1)).round().byte()
        inputs = self._processor(images=[levels], input_data_format="channels_first", return_tensors="pt")
        outputs = self._network(**inputs.to(self._network.device))
        (found,) = self._processor.post_process_object_detection(outputs, _LEAST_SCORE, [tuple(image.shape[1:])])
        names = self._network.config.id2label
        return [
            {"label": str(names.get(label, label)), "score": score, "xyxy": corners}
            for label, score, corners in zip(
                *(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True
            )
        ]
