"""A classifier to practise on: it tells which of scikit-image's photos a patch was cut from."""

import numpy as np
import skimage.data
import torch
from torch import Tensor, nn

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "retina", "hubble_deep_field")
_SIDE = 28
_SHRINK = 3


def train_practice_target(*, seed: int = 0, images: int = 100, steps: int = 300) -> tuple[nn.Module, Tensor, Tensor]:
    """A network, and mirrored patches, which it has not seen and gets right, with their labels."""
    photos = [_photo(name) for name in PHOTOS]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = nn.Sequential(
            *_stage(3, 16), *_stage(16, 32), *_stage(32, 48), nn.Flatten(), nn.Linear(48 * 9, len(PHOTOS))
        )
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
        for _ in range(steps):
            patches, labels = _patches(photos, 64)
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(patches), labels, label_smoothing=0.05).backward()
            optimiser.step()
            schedule.step()
        network.eval().requires_grad_(False)
        patches, labels = _patches([photo.flip(2) for photo in photos], 4 * images)
    right = network(patches).argmax(1) == labels
    return network, patches[right][:images], labels[right][:images]


def _stage(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def _photo(name: str) -> Tensor:
    """The middle of it, since several have black corners, shrunk so that a patch shows something."""
    pixels = torch.from_numpy(np.array(getattr(skimage.data, name)())).permute(2, 0, 1).float()
    _, height, width = pixels.shape
    middle = pixels[:, height // 8 : -height // 8, width // 8 : -width // 8]
    return nn.functional.avg_pool2d(middle, _SHRINK).round() / 255


def _patches(photos: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(len(photos), (count,))
    patches = []
    for label in labels.tolist():
        top, left = (int(torch.randint(side - _SIDE, ())) for side in photos[label].shape[1:])
        patches.append(photos[label][:, top : top + _SIDE, left : left + _SIDE])
    return torch.stack(patches), labels
