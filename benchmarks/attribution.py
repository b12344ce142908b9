"""Train and score attribution on the folder that attribution_data.py made, into results/attribution.json.

Checkpoints are kept in that folder, so a run that was stopped resumes. Delete its `run-*` folders to start afresh.
"""

import argparse
import io
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from arena import hardware
from attribution_data import KNOWN_STAND_INS
from redloop_models.forensics.attribution import OUTLIER, AutoencoderSource, predict, summarise, train
from redloop_models.forensics.attribution.cascade import Cascade
from redloop_models.forensics.attribution.windows import read_window
from redloop_models.forensics.examples import Example, for_evaluation, for_training, open_examples
from redloop_models.forensics.interface import Verdict
from redloop_models.supervision import Summary, Supervisor

RESULTS = Path(__file__).parent / "results" / "attribution.json"
WRITE_UP_CONFIDENCE = 0.92


def keeping_checkpoints_in(folder: Path) -> Supervisor:
    def save(name: str, tensors: dict[str, Tensor]) -> None:
        save_file(tensors, folder / "partial")
        (folder / "partial").replace(folder / name)

    def load(name: str) -> dict[str, Tensor] | None:
        return load_file(folder / name) if (folder / name).exists() else None

    folder.mkdir(exist_ok=True)
    return Supervisor(log=lambda line: print(line, flush=True), save=save, load=load)


def source_of(example: Example) -> str:
    return Path(example.name).name.partition("-")[0] if example.label == "OOD" else str(example.label)


def figures(examples: list[Example], verdicts: list[Verdict]) -> Summary:
    """With a bootstrap interval, and with outliers told apart by their source."""
    truths = [str(example.label) for example in examples]
    draws = np.random.default_rng(0).integers(len(truths), size=(500, len(truths)))
    scores = [summarise([truths[row] for row in rows], [verdicts[row] for row in rows])["score"] for rows in draws]
    by_source: dict[str, Counter[str | None]] = {}
    for example, verdict in zip(examples, verdicts, strict=True):
        by_source.setdefault(source_of(example), Counter())[verdict.label] += 1
    interval = np.quantile(scores, [0.025, 0.975]).round(3).tolist()
    return summarise(truths, verdicts) | {"interval_95": interval, "by_source": by_source}


def softmax_thresholds(model: Path, examples: list[Example], verdicts: list[Verdict]) -> dict[str, Summary]:
    """The write-up's rule on the same classifier. Its softmax has no outlier class, so that is tried both ways."""
    cascade = Cascade.load(model)
    labels = [*cascade.description.classes, OUTLIER]
    windows = torch.stack([read_window(example, cascade.description.window) for example in examples])
    logits, *_ = cascade.examine(windows, lambda share: None)
    results = {}
    for name, considered in (("known classes", logits[:, :-1]), ("with the outlier class", logits)):
        confidences, best = considered.softmax(1).max(1)
        plain = [
            Verdict(name="", label=labels[index] if confidence >= WRITE_UP_CONFIDENCE else OUTLIER, stage="classifier")
            for confidence, index in zip(confidences, best, strict=True)
        ]
        gated = [ours if ours.stage == "autoencoder" else theirs for ours, theirs in zip(verdicts, plain, strict=True)]
        results[f"softmax {WRITE_UP_CONFIDENCE}, {name}"] = figures(examples, plain)
        if gated != plain:
            results[f"gates, then softmax {WRITE_UP_CONFIDENCE}, {name}"] = figures(examples, gated)
    return results


def as_jpeg(picture: Image.Image, file: io.BytesIO) -> None:
    picture.save(file, "JPEG", quality=90)


def shifted(picture: Image.Image, file: io.BytesIO) -> None:
    picture.crop((3, 3, *picture.size)).save(file, "PNG", compress_level=0)


def altered(example: Example, save: Callable[[Image.Image, io.BytesIO], None]) -> Example:
    file = io.BytesIO()
    save(Image.fromarray(example.decode().transpose(1, 2, 0)), file)
    return replace(example, opener=lambda: io.BytesIO(file.getvalue()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("step", choices=["train", "score"])
    parser.add_argument("--no-autoencoders", action="store_true", help="and no extra photos: the data set alone")
    parser.add_argument("--altered", action="store_true", help="score after JPEG and after a shift too")
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    setting = "classifier" if options.no_autoencoders else "cascade"
    run, result = options.folder / f"run-{setting}", {}
    sources = [
        *(
            AutoencoderSource(kind, name, options.folder / f"{name}.safetensors")
            for name, kind in KNOWN_STAND_INS.items()
        ),
        AutoencoderSource("sd", "SD"),
    ]
    with open_examples(options.folder / "data") as examples, open_examples(options.folder / "photos") as photos:
        if options.step == "train":
            extras = {} if options.no_autoencoders else {"autoencoders": sources, "photos": photos}
            result["held out"] = train(for_training(examples), run, supervisor=keeping_checkpoints_in(run), **extras)
        else:
            test, since = for_evaluation(examples), time.process_time()
            verdicts = list(predict(run, test))
            seconds = round((time.process_time() - since) / len(test), 3)
            result["test"] = figures(test, verdicts) | {"cpu_seconds_a_picture": seconds, "hardware": hardware()}
            result |= softmax_thresholds(run, test, verdicts)
            for name, save in (("JPEG 90", as_jpeg), ("shifted 3 px", shifted)) if options.altered else ():
                result[name] = figures(test, list(predict(run, [altered(example, save) for example in test])))
    for name, summary in result.items():
        print(f"{name}: {summary['score']:.3f}")
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    results[setting] = results.get(setting, {}) | result
    options.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
