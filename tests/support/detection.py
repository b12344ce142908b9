"""Scenes of coloured shapes with COCO annotations, and a small Faster R-CNN trained to find them."""

import json

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.special import softmax
from torchvision.models import resnet
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

SIDE = 64
CATEGORIES = {3: "<img src=x>", 7: "green", 42: "blue"}


def scene(generator, shapes=2):
    """The picture, and each shape's class from 0 and its corners."""
    picture, found = Image.new("RGB", (96, SIDE), (110,) * 3), []
    for half in range(shapes):
        kind, (width, height) = int(generator.integers(3)), generator.integers(26, 42, 2).tolist()
        left, top = 48 * half + int(generator.integers(48 - width)), int(generator.integers(SIDE - height))
        colour = tuple(135 + 7 * (channel == kind) for channel in range(3))
        ImageDraw.Draw(picture).rectangle((left, top, left + width - 1, top + height - 1), fill=colour)
        found.append((kind, [left, top, left + width, top + height]))
    return (np.array(picture) + generator.normal(0, 1, (SIDE, 96, 3))).astype(np.uint8), found


def write_scenes(root, count=3):
    """The last picture is empty, and the first has a crowd too. Annotation ids count from 0."""
    generator, images, annotations = np.random.default_rng(1), [], []
    (root / "images").mkdir(parents=True)
    for index in range(count):
        pixels, shapes = scene(generator, 2 if index < count - 1 else 0)
        Image.fromarray(pixels).save(root / f"images/{index}.png")
        images.append({"id": 100 + index, "file_name": f"{index}.png", "width": 96, "height": SIDE})
        for kind, (left, top, right, bottom) in shapes:
            box = {"category_id": list(CATEGORIES)[kind], "bbox": [left, top, right - left, bottom - top], "iscrowd": 0}
            annotations.append(box | {"image_id": 100 + index})
    annotations.append({"image_id": 100, "category_id": 7, "bbox": [0, 0, 10, 10], "iscrowd": 1})
    annotations = [each | {"id": at, "area": each["bbox"][2] * each["bbox"][3]} for at, each in enumerate(annotations)]
    categories = [{"id": key, "name": name} for key, name in CATEGORIES.items()]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (root / "instances.json").write_text(json.dumps(coco))
    return root / "images", root / "instances.json"


def small_network():
    stages = {f"layer{level + 1}": str(level) for level in range(4)}
    backbone = BackboneWithFPN(resnet.ResNet(resnet.BasicBlock, [1] * 4), stages, [64, 128, 256, 512], 16)
    heads = {"box_head": TwoMLPHead(16 * 49, 64), "box_predictor": FastRCNNPredictor(64, 4)}
    sampling = {"rpn_pre_nms_top_n_train": 100, "rpn_batch_size_per_image": 64, "box_batch_size_per_image": 32}
    return FasterRCNN(backbone, min_size=SIDE, **heads, **sampling)


def train_detector(path, steps=160):
    torch.manual_seed(0)
    network, generator = small_network(), np.random.default_rng(0)
    for stage in (network.backbone.body.layer3, network.backbone.body.layer4):
        stage.requires_grad_(False)  # most of the weights, and no help with shapes this small
    optimiser = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(steps):
        pictures, shapes = zip(*(scene(generator) for _ in range(3)), strict=True)
        truths = [
            {
                "labels": torch.tensor([kind + 1 for kind, _ in own]),
                "boxes": torch.tensor([box for _, box in own]).float(),
            }
            for own in shapes
        ]
        losses = network([torch.from_numpy(picture).permute(2, 0, 1) / 255 for picture in pictures], truths)
        optimiser.zero_grad()
        sum(losses.values()).backward()
        optimiser.step()
        schedule.step()
    torch.save(network.state_dict(), path)


def find_shapes(pixels, sureness=1.0):
    """A detector of `scene`'s shapes that needs no training. It reads each one's class from four pixels."""
    boxes = []
    for start in (0, 48):
        bright = pixels[:, :, start : start + 48].mean(0) > 122 / 255
        rows, columns = np.flatnonzero(bright.mean(1) > 0.4), np.flatnonzero(bright.mean(0) > 0.3) + start
        if len(rows) > 8 and len(columns) > 8:
            y, x = rows[len(rows) // 2], columns[len(columns) // 2]
            shares = softmax(80 * sureness * pixels[:, y : y + 2, x : x + 2].mean((1, 2)))
            corners = [int(each) for each in (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)]
            name = list(CATEGORIES.values())[shares.argmax()].title()
            boxes.append({"label": name, "score": float(shares.max()), "xyxy": corners})
    return boxes
