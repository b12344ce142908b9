"""Attribution among several generators, on the folder that attribution_data.py made, into results/attribution.json.

Checkpoints are kept in that folder, so a run that was stopped resumes. Delete its `run-*` folders to start afresh.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from attribution import keeping_checkpoints_in, record
from attribution_data import KNOWN_STAND_INS
from redloop_models.forensics.attribution import AutoencoderSource, predict, summarise, train
from redloop_models.forensics.examples import for_evaluation, for_training, open_examples
from redloop_models.forensics.interface import PictureVerdict
from redloop_models.images import PictureFile
from redloop_models.supervision import Summary


def source_of(example: PictureFile) -> str:
    return Path(example.name).name.partition("-")[0] if example.label == "OOD" else str(example.label)


def figures(examples: list[PictureFile], verdicts: list[PictureVerdict]) -> Summary:
    """With a bootstrap interval, and with outliers told apart by their source."""
    truths = [str(example.label) for example in examples]
    draws = np.random.default_rng(0).integers(len(truths), size=(500, len(truths)))
    scores = [summarise([truths[row] for row in rows], [verdicts[row] for row in rows])["score"] for rows in draws]
    by_source: dict[str, Counter[str | None]] = {}
    for example, verdict in zip(examples, verdicts, strict=True):
        by_source.setdefault(source_of(example), Counter())[verdict.label] += 1
    interval = np.quantile(scores, [0.025, 0.975]).round(3).tolist()
    return summarise(truths, verdicts) | {"interval_95": interval, "by_source": by_source}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--no-autoencoders", action="store_true", help="and no extra photos: the data set alone")
    options = parser.parse_args()
    setting = "stand-ins" if options.no_autoencoders else "stand-ins, with autoencoders"
    run = options.folder / f"run-{setting}"
    sources = [
        AutoencoderSource(kind, name, options.folder / f"{name}.safetensors") for name, kind in KNOWN_STAND_INS.items()
    ]
    sources.append(AutoencoderSource("sd", "SD"))
    with open_examples(options.folder / "data") as data, open_examples(options.folder / "photos") as photos:
        extras = {} if options.no_autoencoders else {"autoencoders": sources, "photos": photos.pictures}
        train(for_training(data.pictures), run, supervisor=keeping_checkpoints_in(run), **extras)
        test, since = for_evaluation(data.pictures), time.process_time()
        verdicts = list(predict(run, test))
        seconds = round((time.process_time() - since) / len(test), 3)
    result = figures(test, verdicts) | {"cpu_seconds_a_picture": seconds}
    print(result)
    record(setting, result)


if __name__ == "__main__":
    main()
