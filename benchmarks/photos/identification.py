"""How often the backbone is found, and whether a wrong one is ever named. Prints a table.

Each network gets several random heads, behind a service that takes 8-bit pictures, resizes and crops them, and rounds
its probabilities to four decimals. It is then tried again with its own entry left off the list.
"""

import argparse
import hashlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from torch import Tensor
from torchvision.transforms.functional import center_crop, resize

from photos.backbone_list import list_without
from photos.dataset import PARTS, read_photo
from photos.targets import told
from redloop_models.backbones.candidates import Candidates
from redloop_models.backbones.catalogue import read_catalogue
from redloop_models.backbones.checkpoints import load_checkpoint
from redloop_models.backbones.record import Record
from redloop_models.core.allowance import Allowance
from redloop_models.core.criteria import Misclassified
from redloop_models.core.history import Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.pictures import Medium
from redloop_models.core.threat_models import L2
from redloop_models.strategies.photo_attack import PhotoAttack
from redloop_models.strategies.query_attack import QueryAttack

UNRELATED = (
    "timm/densenet121.ra_in1k",
    "timm/inception_v3.tv_in1k",
    "timm/convnext_atto.d2_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
)
_PHOTOS, _SPREAD = 12, 2.5  # that a head is made from, and the deviation of its logits over them


class SearchOverError(Exception):
    pass


class Service:
    """A checkpoint's features, which are kept on disk, since every head is sent much the same pictures."""

    def __init__(self, checkpoint: str) -> None:
        self._checkpoint, self._folder = checkpoint, cached_assets_path("redloop", "benchmarks", checkpoint)

    @cached_property
    def _network(self):
        return load_checkpoint(self._checkpoint)

    def features(self, picture: Tensor) -> Tensor:
        levels = (picture * 255).round().byte()
        path = self._folder / f"{hashlib.sha256(levels.numpy().tobytes()).hexdigest()[:24]}.npy"
        if not path.exists():
            view = center_crop(resize(levels, [256]), [224]) / 255
            np.save(path, self._network.features(view[None])[0, : self._network.widths[0]].numpy())
        return torch.from_numpy(np.load(path))


def search(service: Service, photos: list[Tensor], classes: int, replies: str, seed: int) -> Record:
    """Each class's weights are a random mix of the photos' features."""
    features = torch.stack([service.features(photo) for photo in photos])
    mean, mix = features.mean(0), torch.randn(len(photos), classes, generator=torch.Generator().manual_seed(seed))
    head = (features - mean).T @ mix
    head *= _SPREAD / ((features - mean) @ head).std()
    kind, certainty = ("labels", None) if replies == "labels" else ("probabilities", 1)

    def reply(pixels: np.ndarray) -> Answers:
        logits = (service.features(torch.from_numpy(pixels[0]))[None] - mean) @ head
        return Answers(told(logits, replies).numpy(), OutputSpace(kind=kind, classes=classes, certainty=certainty))

    task = Task(criterion=Misclassified(), threat_model=L2(), medium=Medium(eight_bit=True), shapes=[(3, 299, 299)] * 8)
    allowance = Allowance(width=100, per_request=1, rounds=None, budget=8 * 24)
    campaign = LocalCampaign(attack := PhotoAttack(), task, [photo.numpy() for photo in photos[:8]], allowance)
    # The campaign stops where the attack would begin, and needs no weights until then.
    with patch.object(QueryAttack, "plan", side_effect=SearchOverError), patch.object(Candidates, "networks") as load:
        load.side_effect = ValueError
        with suppress(SearchOverError):
            list(campaign.run(reply))
    return attack.record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder `dataset` of github.com/yuyang-long/SSA")
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 5, 20])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--replies", choices=["rounded", "labels"], default="rounded")
    parser.add_argument("--only", nargs="*", help="checkpoints; by default the first of each entry, and four others")
    parser.add_argument("--parent", action="store_true", help="leave only the checkpoint off the list, not its entry")
    options = parser.parse_args()
    photos = [read_photo(options.folder, row, None)[0] for row in PARTS["tuning"][:_PHOTOS]]
    names = {each: entry.name for entry in read_catalogue() if entry.probe_file.exists() for each in entry.checkpoints}
    firsts = [entry.checkpoints[0] for entry in read_catalogue() if entry.name in names.values()]
    print(
        "| Checkpoint | On the list | Heads | Named | Used, not named | Wrong name | Most queries |\n"
        + "|---" * 7
        + "|"
    )
    for checkpoint in options.only or [*firsts, *UNRELATED]:
        service, own = Service(checkpoint), names.get(checkpoint)
        for name in [own] if options.parent else dict.fromkeys([own, None]):
            without = [checkpoint] if options.parent else [own] if own and not name else []
            heads = [(classes, options.replies, seed) for classes in options.classes for seed in options.seeds]
            with list_without(without, name):
                records = [search(service, photos, *head) for head in heads]
            named = [each.backbone for each in records if each.certain]
            unsure = sum(each.backbone is not None for each in records) - len(named)
            wrong, most = len(named) - named.count(name), max(len(each.tests) for each in records)
            print(
                f"| {checkpoint} | {bool(name)} | {len(records)} | {named.count(name)} | {unsure} | {wrong} | {most} |"
            )


if __name__ == "__main__":
    main()
