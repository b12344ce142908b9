"""DETR (Carion et al., ECCV 2020) as transformers saves it. Its queries serve as proposals."""

import json
from pathlib import Path
from typing import Any, Self

import timm
import torch
from huggingface_hub import snapshot_download
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import box_convert

from redloop_models.detection.folding import fold_backbone
from redloop_models.detection.interface import Boxes, Detector, Proposals
from redloop_models.devices import choose_device, mixed_precision

FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# A configuration can also name code and paths to load, so only numbers and these are taken from one.
_PLAIN_SETTINGS = {
    *("model_type", "backbone", "activation_function", "position_embedding_type", "id2label"),
    *("layer_type", "hidden_act", "out_features", "size", "image_mean", "image_std"),
}


class Detr(Detector):
    def __init__(self, name: str, network: Any, processor: Any) -> None:
        """From a DetrForObjectDetection and its image processor."""
        names = [label for _, label in sorted(network.config.id2label.items())]
        unnamed = all(label.startswith("LABEL_") for label in names)
        super().__init__(
            name=name,
            classes=len(names) + 1,
            background=len(names),
            class_names=None if unnamed else names,
            device=choose_device(),
            reports_every_proposal=True,
        )
        network.model.backbone.model = fold_backbone(network.model.backbone.model)
        self._network, self._processor = network.eval().requires_grad_(False).to(self.device), processor
        self._mean, self._deviation = (
            torch.tensor(values if processor.do_normalize else [unchanged], device=self.device).view(-1, 1, 1)
            for values, unchanged in ((processor.image_mean, 0.0), (processor.image_std, 1.0))
        )

    @classmethod
    def from_hub(cls, name: str, size: int | None = None) -> Self:
        try:
            folder = snapshot_download(name, allow_patterns=list(FILES))
        except Exception as error:  # the hub's client raises many unrelated types
            raise ValueError(
                f"{name[:100]} could not be had from huggingface.co ({type(error).__name__}). "
                "Check the name, such as facebook/detr-resnet-50, or give the folder of a saved model"
            ) from error
        return cls.from_folder(Path(folder), size, name=name)

    @classmethod
    def from_folder(cls, folder: Path, size: int | None = None, *, name: str | None = None) -> Self:
        """`size` replaces the shorter side that the model's images are resized to."""
        from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor
        from transformers.utils import logging

        name = name or folder.absolute().name
        if missing := [file for file in FILES if not (folder / file).is_file()]:
            raise ValueError(
                f"{name} lacks {', '.join(missing)}; save the model and its processor with save_pretrained"
            )
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            settings, preparation = (_plain(json.loads((folder / file).read_bytes())) for file in FILES[:2])
            if settings.get("model_type") != "detr":
                raise ValueError(f"its type is {settings.get('model_type')!r:.40}, and not 'detr'")
            loaded: Any = DetrForObjectDetection.from_pretrained(
                folder, config=DetrConfig(**settings), use_safetensors=True, output_loading_info=True
            )
            network, loading = loaded
            if loading["missing_keys"]:
                raise ValueError(f"its weights lack {min(loading['missing_keys'])}")
            if size is not None:
                preparation |= {"do_resize": True, "size": {"shortest_edge": size, "longest_edge": size * 5 // 3}}
            return cls(name, network, DetrImageProcessor(**preparation))
        except Exception as error:  # as does transformers
            raise ValueError(f"{name} cannot be loaded as DETR: {error}") from error

    @torch.no_grad()
    def detect(self, picture: Tensor) -> Boxes:
        outputs = self._network(**self._prepared(picture).to(self.device))
        (found,) = self._processor.post_process_object_detection(outputs, 0, [tuple(picture.shape[1:])])
        return Boxes(found["boxes"].cpu(), found["labels"].cpu(), found["scores"].cpu())

    def propose(self, image: Tensor, handles: Tensor | None = None) -> Proposals:
        height, width = image.shape[1:]
        picture = (image.detach() * 255).round().byte()
        ordinary = self._prepared(picture.cpu()).pixel_values.to(self.device)
        resized = interpolate(image[None], ordinary.shape[2:], mode="bilinear", antialias=ordinary.shape[2] < height)
        pixels = (resized - self._mean) / self._deviation
        # The processor rounds after resizing, which can tip a query. Devices differ in a division's last bit.
        if torch.allclose(picture / 255, image, rtol=0, atol=1e-6):
            pixels = pixels + (ordinary - pixels).detach()
        outputs = self._network(pixel_values=pixels.contiguous(memory_format=torch.channels_last))
        corners = box_convert(outputs.pred_boxes[0].detach().float(), "cxcywh", "xyxy") * image.new_tensor(
            [width, height] * 2
        )
        queries = torch.arange(len(corners), device=self.device) if handles is None else handles
        return Proposals(corners[queries], outputs.logits[0, queries].float(), queries)

    def propose_roughly(self, image: Tensor) -> Proposals:
        with mixed_precision(self.device):
            return self.propose(image)

    def _prepared(self, picture: Tensor) -> Any:
        return self._processor(images=[picture], input_data_format="channels_first", do_pad=False, return_tensors="pt")


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    def is_numeric(value: object) -> bool:
        return all(map(is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)

    kept = {key: value for key, value in settings.items() if key in _PLAIN_SETTINGS or is_numeric(value)}
    if kept.get("backbone") is not None and kept["backbone"] not in timm.list_models():
        raise ValueError(f"its backbone, {kept['backbone']!r:.60}, is not one of timm's")
    if backbone := settings.get("backbone_config"):
        if backbone.get("model_type") not in ("resnet", "timm_backbone"):
            raise ValueError("its backbone is neither a ResNet nor one of timm's")
        kept["backbone_config"] = _plain(backbone)
    return {key: value for key, value in kept.items() if key not in ("use_pretrained_backbone", "trust_remote_code")}
