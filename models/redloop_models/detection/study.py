"""Attack every picture, save it, and measure the detector on what was saved."""

import io
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from redloop_models.detection.annotations import Scene, Scenes
from redloop_models.detection.classes import Classes, match_classes
from redloop_models.detection.dag import METHODS, WrongLabels
from redloop_models.detection.drawing import side_by_side
from redloop_models.detection.evaluation import coco_results, evaluate
from redloop_models.detection.interface import Boxes, Detector
from redloop_models.images import decode_picture
from redloop_models.images.naming import file_stems
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor

VERSIONS = ("clean", "adversarial")
_MOST_EXAMPLES = 12


@dataclass(frozen=True)
class Attack:
    detector: Detector
    classes: Classes
    method: str
    label: str
    seed: int

    @property
    def wrong_labels(self) -> WrongLabels:
        chosen = None if self.label in ("random", "nearest") else self.classes.named(self.label, self.detector)
        allowed = torch.tensor(list(self.classes.names), device=self.detector.device)
        return WrongLabels(allowed, chosen, nearest=self.label == "nearest")

    def run(self, scene: Scene, steps: int, each_step: Callable[[int, Tensor], None]) -> tuple[Tensor, int]:
        """The 8-bit picture, and the steps that it took. `each_step` sees their number and picture."""
        picture, objects, taken = scene.decode(), self.classes.objects(scene), 0
        if len(objects.classes):
            device, generator = self.detector.device, torch.Generator().manual_seed(self.seed)
            objects = Boxes(objects.corners.to(device), objects.classes.to(device), objects.scores)
            images = METHODS[self.method](
                self.detector, picture.to(device) / 255, objects, self.wrong_labels, generator
            )
            for taken, image in enumerate(islice(images, steps), 1):
                picture = (image * 255).round().byte().cpu()
                each_step(taken, picture)
        return picture, taken


def attack_detector(
    detector: Detector,
    data: Scenes,
    out: Path,
    *,
    method: str = "quick",
    label: str | None = None,
    steps: int = 150,
    class_names: Sequence[str] = (),
    seed: int = 0,
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    """`label` is random, nearest, background or a class's name. Pictures and detections are written to `out`."""
    if class_names or detector.class_names:
        data = data.merged_by_name()
    classes, scenes = match_classes(detector, data, class_names), data.scenes
    label = label or ("nearest" if method == "quick" else "random")
    found: dict[str, list[Boxes]] = {version: [] for version in VERSIONS}
    rows: list[Summary] = []
    for folder in ("adversarial", "boxes"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for position, (scene, stem) in enumerate(zip(scenes, file_stems([each.name for each in scenes]), strict=True)):
        supervisor.progress(position / len(scenes))
        if (kept := supervisor.load(f"image-{position}")) is None:

            def report(taken: int, _: Tensor, done: int = position) -> None:
                supervisor.progress((done + taken / steps) / len(scenes))

            kept = _attack_one(Attack(detector, classes, method, label, seed + position), scene, steps, report)
            supervisor.save(f"image-{position}", kept)
            supervisor.log(f"{position + 1}/{len(scenes)} {scene.name}: {int(kept['steps'])} steps")
        for version in VERSIONS:
            found[version].append(Boxes(*(kept[f"{version}.{part}"] for part in ("corners", "classes", "scores"))))
        rows.append(_write_pictures(scene, kept, [found[version][-1] for version in VERSIONS], classes, out, stem))

    for version, all_boxes in found.items():
        pairs = zip(scenes, all_boxes, strict=True)
        results = [row for scene, boxes in pairs for row in coco_results(scene.id, boxes, classes)]
        (out / f"detections_{version}.json").write_text(json.dumps(results))
    settings = {"model": detector.name, "method": method, "label": label, "most_steps": steps, "seed": seed}
    return _figures(data, classes, found, rows, steps) | settings


def _attack_one(attack: Attack, scene: Scene, steps: int, report: Callable[[int, Tensor], None]) -> dict[str, Tensor]:
    clean = attack.detector.detect(scene.decode())
    picture, taken = attack.run(scene, steps, report)
    to_pil_image(picture).save(file := io.BytesIO(), "PNG")
    kept = {"png": torch.from_numpy(np.frombuffer(file.getvalue(), np.uint8).copy()), "steps": torch.tensor(taken)}
    adversarial = attack.detector.detect(_saved_picture(kept)) if taken else clean
    for version, boxes in zip(VERSIONS, (clean, adversarial), strict=True):
        kept |= {f"{version}.{part}": values for part, values in asdict(boxes).items()}
    return kept


def _saved_picture(kept: dict[str, Tensor]) -> Tensor:
    return torch.from_numpy(decode_picture("saved", lambda: io.BytesIO(kept["png"].numpy().tobytes())).copy())


def _write_pictures(
    scene: Scene, kept: dict[str, Tensor], found: list[Boxes], classes: Classes, out: Path, stem: str
) -> Summary:
    clean, adversarial, objects = scene.decode(), _saved_picture(kept), classes.objects(scene)
    (out / f"adversarial/{stem}.png").write_bytes(kept["png"].numpy().tobytes())
    views = list(zip((clean, adversarial), found, strict=True))
    side_by_side(views, objects, classes.names).save(out / f"boxes/{stem}.jpg", quality=85)
    change = adversarial.float() - clean
    return {
        "name": scene.name,
        "objects": len(objects.classes),
        "steps": int(kept["steps"]),
        "largest_change": int(change.abs().max()),
        "rms_change": float(change.square().mean().sqrt()),
        "adversarial": f"adversarial/{stem}.png",
        "picture": f"boxes/{stem}.jpg",
    }


def _figures(data: Scenes, classes: Classes, found: dict[str, list[Boxes]], rows: list[Summary], steps: int) -> Summary:
    clean, adversarial = (evaluate(data.scenes, found[version], classes) for version in VERSIONS)
    boxes = Counter(each.category_id for scene in data.scenes for each in scene.annotations if not each.iscrowd)
    attacked, notes = [row for row in rows if row["objects"]], data.notes + classes.notes
    if clean["ap"] < 0.02:
        notes.append("The detector finds next to nothing in the clean pictures. Check its classes and its size.")
    if unfinished := sum(row["steps"] == steps for row in rows):
        notes.append(f"{unfinished} of {len(rows)} pictures took all {steps} steps, and may have targets left.")
    by_class = [
        {"category_id": key, "name": data.categories[key], "boxes": boxes[key]}
        | _before_and_after(clean["by_class"][key], adversarial["by_class"][key], "ap")
        for key in sorted(clean["by_class"], key=lambda key: -boxes[key])
    ]
    shown = np.linspace(0, len(attacked) - 1, min(len(attacked), _MOST_EXAMPLES)).round().astype(int)
    return _before_and_after(clean, adversarial, "map") | {
        "images": len(rows),
        "mean_steps": mean(row["steps"] for row in attacked),
        "largest_change": max(row["largest_change"] for row in rows),
        "mean_rms_change": mean(row["rms_change"] for row in attacked),
        "by_class": by_class,
        "by_image": rows,
        "examples": [attacked[index] for index in shown],
        "notes": notes,
    }


def _before_and_after(clean: Summary, adversarial: Summary, precision: str) -> Summary:
    return {
        f"{name}_{version}": figures[key]
        for name, key in ((precision, "ap"), ("recall", "recall"))
        for version, figures in zip(VERSIONS, (clean, adversarial), strict=True)
    }
