"""Measure watermark detection on real marked pictures, and add the figures to results/watermark.json.

DATA holds clean_targets/ and watermarked_sources/SCHEME/. Schemes only break the figures down: no fit sees them.
"""

import argparse
import io
import json
import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image

from arena import hardware
from redloop_models.devices import choose_device
from redloop_models.forensics.examples import Example, open_examples
from redloop_models.forensics.watermark import predict, train
from redloop_models.forensics.watermark.detector import Detector
from redloop_models.forensics.watermark.fine_tuning import BUDGETS
from redloop_models.forensics.watermark.fitting import fit_detector, folds
from redloop_models.forensics.watermark.fusion import fuse
from redloop_models.forensics.watermark.metrics import summarise_scores
from redloop_models.forensics.watermark.traces import Traces, TrainingSet
from redloop_models.supervision import UNSUPERVISED, Supervisor

RESULTS = Path(__file__).parent / "results" / "watermark.json"
ALARM = 0.5  # the score that is meant to flag 1% of clean pictures

Figures = dict[str, Any]
Alteration = Callable[[Image.Image], Image.Image]


def jpeg(quality: int) -> Alteration:
    def compress(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return compress


def resized(across: float, down: float) -> Alteration:
    return lambda image: image.resize((round(across * image.width), round(down * image.height)))


ALTERATIONS: dict[str, Alteration] = {
    "JPEG 90": jpeg(90),
    "JPEG 75": jpeg(75),
    "resized to 75%": resized(0.75, 0.75),
    "stretched to 150% x 110%": resized(1.5, 1.1),
    "10% cropped off top and left": lambda image: image.crop((image.width // 10, image.height // 10, *image.size)),
}


class Bench:
    def __init__(self, examples: list[Example], schemes: np.ndarray, options: argparse.Namespace) -> None:
        self.schemes, self.options = schemes, options
        self.examples = [
            replace(example, label="clean" if scheme == "clean" else "watermark")
            for example, scheme in zip(examples, self.schemes, strict=True)
        ]
        self.rows = torch.arange(len(examples))

    @cached_property
    def pictures(self) -> TrainingSet:
        return TrainingSet.read(self.examples, 0, 0, lambda share: None)

    def fit(self, rows: torch.Tensor, seed: int = 0) -> Detector:
        return fit_detector(self.pictures, rows, None, seed, UNSUPERVISED)

    def grade(self, scores: np.ndarray) -> Figures:
        summary, clean = summarise_scores(self.schemes.tolist(), scores), self.schemes == "clean"
        return {name: summary[name] for name in ("score", "interval", "auc", "by_class")} | {
            "clean_flagged": np.mean(scores[clean] > ALARM),
            "marked_flagged": np.mean(scores[~clean] > ALARM),
        }

    def default(self) -> Figures:
        """The public functions, as a user calls them."""
        with tempfile.TemporaryDirectory() as folder:
            model, start = Path(folder), time.process_time()
            summary = train(self.examples, model)
            trained = time.process_time()
            figures = {name: summary[name] for name in ("score", "interval", "auc")} | {
                "training_cpu_seconds": trained - start,
                "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                "model_megabytes": sum(file.stat().st_size for file in model.iterdir()) / 2**20,
            }
            if self.options.photos:
                with open_examples(self.options.photos) as photos:
                    scores = np.array([verdict.score for verdict in predict(model, photos[-500:])])
                figures["photos"] = {
                    "images": len(scores),
                    "flagged": np.mean(scores > ALARM),
                    "cpu_seconds_each": (time.process_time() - trained) / len(scores),
                }
        return figures

    def experts(self) -> Figures:
        """Each expert and their fusion, over three ways to cut the folds, and with the labels shuffled."""
        figures = {}
        for seed in range(3):
            scores: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self.rows)))
            for fold, (seen, held) in enumerate(folds(self.pictures, self.rows, seed)):
                for name, values in opinions(self.fit(seen, seed + fold), self.pictures.traces[held]).items():
                    scores[name][held] = values
            figures[f"seed {seed}"] = {name: self.grade(values) for name, values in scores.items()}
        shuffled = Bench(self.examples, np.random.default_rng(0).permutation(self.schemes), self.options)
        return figures | {"shuffled labels": shuffled.grade(shuffled.without(np.zeros(len(self.rows), bool)))}

    def altered(self) -> Figures:
        """Trained on the pictures as they are; clean and marked test pictures are altered alike."""
        scores = {name: np.zeros(len(self.rows)) for name in ALTERATIONS}
        for fold, (seen, held) in enumerate(folds(self.pictures, self.rows, 0)):
            detector = self.fit(seen, fold)
            for row in held.tolist():
                image = Image.fromarray(self.examples[row].decode().transpose(1, 2, 0))
                for name, alter in ALTERATIONS.items():
                    traces = Traces.of(np.asarray(alter(image)).transpose(2, 0, 1), 0)
                    scores[name][row] = opinions(detector, traces)["fused"][0]
        return {name: self.grade(values) for name, values in scores.items()}

    def left_out(self) -> Figures:
        """A scheme, or every picture of one size, is kept from training."""
        schemes = {
            scheme: self.grade(self.without(self.schemes == scheme))["by_class"][scheme]
            for scheme in sorted(set(self.schemes.tolist()) - {"clean"})
        }
        widths, sizes = np.array([example.decode().shape[2] for example in self.examples]), {}
        for width in np.unique(widths).tolist():
            unseen = torch.from_numpy((widths == width) & (self.schemes == "clean"))
            scores = opinions(self.fit(self.rows[widths != width]), self.pictures.traces[unseen])["fused"]
            sizes[width] = {"clean": len(scores), "flagged": int(np.sum(scores > ALARM))}
        return {"schemes": schemes, "mean_of_schemes": np.mean(list(schemes.values())), "sizes": sizes}

    def without(self, barred: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(self.rows))
        for fold, (seen, held) in enumerate(folds(self.pictures, self.rows, 0)):
            scores[held] = opinions(self.fit(seen[~barred[seen]], fold), self.pictures.traces[held])["fused"]
        return scores

    def dual_stream(self) -> Figures:
        """Alone and fused. Finished folds are kept in --cache."""
        budget = BUDGETS[choose_device().type]
        pictures = TrainingSet.read(self.examples, budget.margin_side, 0, lambda share: None)
        scores: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self.rows)))
        seconds = []
        for fold, (seen, held) in enumerate(folds(pictures, self.rows, 0)):
            kept = self.options.cache / f"dual-stream-{budget.side}px-{budget.epochs}-epochs-fold-{fold}.npz"
            if not kept.exists():
                start = time.process_time()
                detector = fit_detector(pictures, seen, budget, fold, Supervisor(log=print))
                np.savez(kept, **opinions(detector, pictures.traces[held]), seconds=time.process_time() - start)
            with np.load(kept) as saved:
                seconds.append(float(saved["seconds"]))
                for name in ("dual_stream", "fused"):
                    scores[name][held] = saved[name]
        graded = {name: self.grade(values) for name, values in scores.items()}
        return graded | {"budget": asdict(budget), "cpu_seconds_a_fold": np.mean(seconds)}


def opinions(detector: Detector, traces: Traces) -> dict[str, np.ndarray]:
    """Calibrated scores of each expert alone, and of all together."""
    scores = detector.consult(traces)
    alone = {expert: fuse({expert: values}, detector.calibrations)[0] for expert, values in scores.items()}
    return {**alone, "fused": fuse(scores, detector.calibrations)[0]}


PARTS = {
    "default": Bench.default,
    "experts": Bench.experts,
    "altered": Bench.altered,
    "left-out": Bench.left_out,
    "dual-stream": Bench.dual_stream,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--photos", type=Path, help="clean pictures from another source; the last 500 are scored")
    parser.add_argument("--cache", type=Path, help="a folder from which a stopped dual-stream run resumes")
    options = parser.parse_args()
    with open_examples(options.data) as examples, tempfile.TemporaryDirectory() as scratch:
        options.cache = options.cache or Path(scratch)
        options.cache.mkdir(parents=True, exist_ok=True)
        schemes = [PurePosixPath(example.name).parent.name.removesuffix("_targets") for example in examples]
        bench = Bench(examples, np.array(schemes), options)
        for part in options.parts:
            figures = PARTS[part](bench) | {"hardware": hardware()}
            figures = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
            print(part, json.dumps(figures), flush=True)
            results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            RESULTS.write_text(json.dumps(results | {part: figures}, indent=1) + "\n")


if __name__ == "__main__":
    main()
