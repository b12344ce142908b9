"""torchvision's Faster R-CNN, whose region proposal network is made dense for the attack alone."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor
from torchvision import models
from torchvision.models import detection, resnet
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d

from redloop_models.detection.folding import fold_backbone
from redloop_models.detection.interface import Boxes, Detector, Proposals
from redloop_models.devices import choose_device

DENSE_NMS = 0.9
DENSE_PROPOSALS = 3000
_PUBLISHED = [name for name in models.list_models(detection) if name.startswith("fasterrcnn")]
_RESNET_50 = resnet.Bottleneck, [3, 4, 6, 3]

Weights = dict[str, Tensor]


class FasterRcnn(Detector):
    def __init__(
        self, name: str, network: Any, size: int | None = None, *, class_names: Sequence[str] | None = None
    ) -> None:
        """`size` replaces the shorter side that the network resizes its images to."""
        if not isinstance(network, detection.FasterRCNN):
            raise ValueError(f"{name} is a {type(network).__name__}, and not one of torchvision's FasterRCNN")
        classes = network.roi_heads.box_predictor.cls_score.out_features
        super().__init__(name=name, classes=classes, background=0, class_names=class_names, device=choose_device())
        network = deepcopy(network)
        network.backbone = fold_backbone(network.backbone)
        if size is not None:
            network.transform.min_size, network.transform.max_size = (size,), size * 5 // 3
        self._network = network.eval().requires_grad_(False).to(self.device)
        self._dense = copy(network.rpn)
        self._dense.nms_thresh, self._dense.score_thresh = DENSE_NMS, 0
        self._dense._pre_nms_top_n = self._dense._post_nms_top_n = {"testing": DENSE_PROPOSALS}

    @classmethod
    def published(cls, name: str, size: int | None = None) -> Self:
        """Such as torchvision/fasterrcnn_resnet50_fpn, trained on COCO. The first use downloads its weights."""
        if (builder := name.removeprefix("torchvision/")) not in _PUBLISHED:
            raise ValueError(f"{name[:100]} is not one of torchvision/{', torchvision/'.join(_PUBLISHED)}")
        weights = models.get_model_weights(builder).DEFAULT
        try:
            network = models.get_model(builder, weights=weights, progress=False)
        except (OSError, RuntimeError) as error:
            raise ValueError(f"the weights of {name} could not be downloaded ({error}); give their file") from error
        return cls(name, network, size, class_names=weights.meta["categories"][1:])

    @classmethod
    def from_weights(cls, path: Path, size: int | None = None) -> Self:
        """A state dict, whose shapes tell the architecture. Anchors and normalisation are torchvision's defaults."""
        try:
            saved: Any = (
                load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            )
            saved = next((saved[key] for key in ("model", "state_dict", "model_state_dict") if key in saved), saved)
            weights = {key.removeprefix("module."): value for key, value in saved.items()}
            network = _network_for(weights)
            network.load_state_dict(weights)
        except Exception as error:
            raise ValueError(
                f"{path.name} is not the state dict of a torchvision Faster R-CNN with a ResNet or MobileNet FPN "
                f"({type(error).__name__}: {str(error)[:100]}). For another, build it in Python and give FILE.py:NAME"
            ) from error
        return cls(path.name, network, size)

    @torch.no_grad()
    def detect(self, picture: Tensor) -> Boxes:
        (found,) = self._network([picture.to(self.device) / 255])
        return Boxes(found["boxes"].cpu(), found["labels"].cpu(), found["scores"].cpu())

    def propose(self, image: Tensor, handles: Tensor | None = None) -> Proposals:
        batch, _ = self._network.transform([image])
        features = self._network.backbone(batch.tensors.contiguous(memory_format=torch.channels_last))
        features = OrderedDict({"0": features}) if isinstance(features, Tensor) else features
        if handles is None:
            with torch.no_grad():
                handles = self._dense(batch, features)[0][0]
        heads = self._network.roi_heads
        logits, _ = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, [handles], batch.image_sizes)))
        ((height, width),) = batch.image_sizes
        return Proposals(
            handles * image.new_tensor([image.shape[2] / width, image.shape[1] / height] * 2), logits, handles
        )


def _network_for(weights: Weights) -> torch.nn.Module:
    classes, hidden = weights["roi_heads.box_predictor.cls_score.weight"].shape
    untrained = {"weights": None, "weights_backbone": None, "num_classes": classes}
    if "roi_heads.box_head.fc6.weight" not in weights:
        return detection.fasterrcnn_resnet50_fpn_v2(**untrained)
    if "backbone.body.conv1.weight" not in weights:
        return detection.fasterrcnn_mobilenet_v3_large_fpn(**untrained)

    stages = [f"layer{number}" for number in range(1, 5)]
    depths = [
        len({key.split(".")[3] for key in weights if key.startswith(f"backbone.body.{each}.")}) for each in stages
    ]
    block = resnet.Bottleneck if "backbone.body.layer1.0.conv3.weight" in weights else resnet.BasicBlock
    width = len(weights["rpn.head.cls_logits.weight"][0])
    backbone = BackboneWithFPN(
        resnet.ResNet(block, depths, norm_layer=_batch_norm_for(weights, (block, depths) == _RESNET_50)),
        {stage: str(level) for level, stage in enumerate(stages)},
        [64 * block.expansion * 2**level for level in range(4)],
        width,
    )
    head, predictor = TwoMLPHead(width * 7 * 7, hidden), FastRCNNPredictor(hidden, classes)
    return detection.FasterRCNN(backbone, box_head=head, box_predictor=predictor)


def _batch_norm_for(weights: Weights, is_resnet_50: bool) -> Callable[[int], torch.nn.Module]:
    """A state dict does not record epsilon.

    torchvision sets it to 0 in its COCO ResNet-50, whose batch norms are frozen, and networks tuned from it keep that.
    """
    if "backbone.body.bn1.num_batches_tracked" in weights:
        return torch.nn.BatchNorm2d
    can_divide = all((values > 0).all() for key, values in weights.items() if key.endswith(".running_var"))
    return partial(FrozenBatchNorm2d, eps=0 if is_resnet_50 and can_divide else 1e-5)
