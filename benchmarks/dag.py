"""mAP against the number of DAG's steps, for each method, into results/dag.json.

Each picture's detections are kept in --cache, so a run that was stopped resumes.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import mean

import torch

from arena import hardware
from redloop_models.detection import Detr, open_scenes
from redloop_models.detection.annotations import Scene
from redloop_models.detection.classes import match_classes
from redloop_models.detection.evaluation import evaluate
from redloop_models.detection.interface import Boxes
from redloop_models.detection.study import Attack

RESULTS = Path(__file__).parent / "results" / "dag.json"
CAPS = (0, 3, 5, 10, 20, 40, 80, 150)


def snapshots(attack: Attack, scene: Scene, caps: list[int]) -> dict[int, dict]:
    """What a run with each cap on its steps would have saved."""
    clean, since = scene.decode(), time.process_time()
    pictures = {0: clean}
    _, taken = attack.run(scene, caps[-1], lambda step, picture: pictures.update({step: picture}))
    seconds, seen = (time.process_time() - since) / max(taken, 1), {}
    for step in {min(cap, taken) for cap in caps}:
        change = pictures[step].float() - clean
        seen[step] = {
            "boxes": vars(attack.detector.detect(pictures[step])),
            "steps": step,
            "cpu_seconds": step * seconds,
            "largest_change": float(change.abs().max()),
            "rms_change": float(change.square().mean().sqrt()),
        }
    return {cap: seen[min(cap, taken)] for cap in caps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--method", default="quick")
    parser.add_argument("--label", default="nearest")
    parser.add_argument("--size", type=int, default=800)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    setting = f"{options.method}, {options.label} labels, {options.size} px"
    caps = [*(cap for cap in CAPS if cap < options.steps), options.steps]
    detector, runs, figures = Detr.from_hub("facebook/detr-resnet-50", options.size), [], {}
    options.cache.mkdir(parents=True, exist_ok=True)
    with open_scenes(options.images, options.annotations, limit=options.limit) as data:
        classes = match_classes(detector, data)
        for position, scene in enumerate(data.scenes):
            kept = options.cache / f"{setting}, {options.steps} steps, {scene.id}.pt"
            if not kept.exists():
                attack = Attack(detector, classes, options.method, options.label, position)
                torch.save(snapshots(attack, scene, caps), kept)
            runs.append(torch.load(kept))
    for cap in caps:
        rows = [run[cap] for run in runs]
        means = {f"mean_{name}": round(mean(row[name] for row in rows), 3) for name in rows[0] if name != "boxes"}
        figures[cap] = {"map": round(evaluate(data.scenes, [Boxes(**row["boxes"]) for row in rows], classes)["ap"], 4)}
        figures[cap] |= means
        print(setting, cap, figures[cap], flush=True)
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    results[setting] = {"images": len(runs), "hardware": hardware(), "by_cap": figures}
    options.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
