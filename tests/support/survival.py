"""A small classifier with its images, and a camera for the printed sheets."""

import io

import cv2
import numpy as np
import torch
from PIL import Image
from skimage import data
from torch import nn

from redloop_models.surrogates.native import Description, save_native

SIDE = 32


def patches(count):
    """N x 3 x 32 x 32, from a photograph."""
    photo = torch.from_numpy(np.array(Image.fromarray(data.astronaut()).resize((5 * SIDE, 5 * SIDE)))).permute(2, 0, 1)
    return photo.unfold(1, SIDE, SIDE).unfold(2, SIDE, SIDE).flatten(1, 2).transpose(0, 1)[:count] / 255


def write_classifier(root, count=6):
    """A surrogate file with random weights, and images without labels."""
    torch.manual_seed(0)
    description = Description(architecture="resnet8", size=(SIDE, SIDE), classes=10, mean=[0.5] * 3, deviation=0.25)
    network = description.build()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    network(patches(25))
    (root / "model.safetensors").write_bytes(save_native(description, network))
    np.savez(root / "images.npz", images=patches(count).numpy())
    return root / "images.npz", root / "model.safetensors"


def photograph(page, *, turns=0):
    """As JPEG: at an angle on a desk, curled, out of focus, noisy, and twice as bright on one side as on the other."""
    paper = np.array(Image.open(page).convert("RGB").reduce(2), np.float32)
    height, width = paper.shape[:2]
    across, down = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    paper = cv2.remap(
        paper,
        across,
        down + 8 * np.sin(np.float32(np.pi / width) * across),
        cv2.INTER_LINEAR,
        None,
        cv2.BORDER_REPLICATE,
    )
    corners = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    view = cv2.getPerspectiveTransform(corners, np.float32([[230, 90], [1480, 200], [1540, 1130], [70, 1040]]))
    scene = cv2.GaussianBlur(cv2.warpPerspective(paper, view, (1600, 1200), borderValue=(90, 70, 50)), (0, 0), 1.3)
    scene = (20 + 0.85 * scene) * np.linspace(0.5, 1, 1600)[:, None] + np.random.default_rng(0).normal(
        0, 3, scene.shape
    )
    Image.fromarray(np.rot90(scene.clip(0, 255).astype(np.uint8), turns)).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
