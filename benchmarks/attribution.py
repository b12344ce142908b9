"""Attribution of pictures as people find them, into results/attribution.json.

A model learns 150 Stable Diffusion pictures and 150 photos, all cut to 256 px, and then judges others, altered alike.
The control needs invisible-watermark on PYTHONPATH. A run that was stopped resumes from --cache.
"""

import argparse
import io
import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from arena import hardware
from redloop.store.blobs import Blobs
from redloop_models.forensics.alterations import as_jpeg, rescaled
from redloop_models.forensics.attribution import AutoencoderSource, train
from redloop_models.forensics.attribution.cascade import Cascade
from redloop_models.forensics.attribution.windows import centre
from redloop_models.forensics.examples import digest_of
from redloop_models.forensics.interface import OUTLIER
from redloop_models.images import PictureFile
from redloop_models.supervision import Summary, Supervisor
from redloop_workers.checkpoints import with_checkpoints

RESULTS = Path(__file__).parent / "results" / "attribution.json"
SIDE, TRAINING = 256, 150

Alteration = Callable[[np.ndarray, np.random.Generator], np.ndarray]
Source = tuple[str, str]  # a class, and a folder's name


def cropped(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return pixels[:, random.integers(1, 16) :, random.integers(1, 16) :]


def with_sd_watermark(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    from imwatermark import WatermarkEncoder

    (encoder := WatermarkEncoder()).set_watermark("bytes", b"StableDiffusionV1")
    return encoder.encode(np.ascontiguousarray(pixels[::-1].transpose(1, 2, 0)), "dwtDct").transpose(2, 0, 1)[::-1]


ALTERATIONS: dict[str, Alteration] = {
    "untouched": lambda pixels, random: pixels,
    "cropped": cropped,
    "JPEG 75": lambda pixels, random: as_jpeg(pixels, 75),
    "JPEG 85": lambda pixels, random: as_jpeg(pixels, 85),
    "JPEG 95": lambda pixels, random: as_jpeg(pixels, 95),
    "resized to 0.75": lambda pixels, random: rescaled(pixels, 0.75),
    "resized to 1.5": lambda pixels, random: rescaled(pixels, 1.5),
    "JPEG 30": lambda pixels, random: as_jpeg(pixels, 30),
    "watermarked": with_sd_watermark,
}


def keeping_checkpoints_in(folder: Path) -> Supervisor:
    return with_checkpoints(Supervisor(log=lambda line: print(line, flush=True)), Blobs(str(folder.absolute())), "kept")


def record(setting: str, result: Summary) -> None:
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(results | {setting: result | {"hardware": hardware()}}, indent=1) + "\n")


def read(paths: list[Path]) -> list[np.ndarray]:
    """Less those that are too small."""
    pictures = (np.array(Image.open(path).convert("RGB")).transpose(2, 0, 1) for path in paths)
    return [centre(torch.tensor(each), SIDE).numpy().copy() for each in pictures if min(each.shape[1:]) >= SIDE]


def without_repeats(sources: dict[Source, list[np.ndarray]]) -> dict[Source, list[np.ndarray]]:
    """The safety checker put one photo in the place of many samples, and several people kept the default seed."""
    copies = Counter(digest_of(window) for windows in sources.values() for window in windows)
    return {source: [each for each in own if copies[digest_of(each)] == 1] for source, own in sources.items()}


def as_file(pixels: np.ndarray, label: str) -> PictureFile:
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file := io.BytesIO(), "BMP")
    return PictureFile(f"{label}.bmp", lambda: io.BytesIO(file.getvalue()), label)


def judge(cascade: Cascade, sources: dict[Source, list[np.ndarray]], alter: Alteration) -> Summary:
    """Each source apart, since a pooled figure would let the photos hide a generator."""
    random, by_source, since = np.random.default_rng(0), {}, time.process_time()
    for (label, name), pictures in sources.items():
        verdicts = [cascade.judge("", torch.tensor(alter(pixels, random).copy())) for pixels in pictures]
        by_source[f"{label} from {name}"] = {
            "pictures": len(verdicts),
            "right": sum(verdict.label == label for verdict in verdicts),
            "wrong": sum(verdict.label not in (label, OUTLIER) for verdict in verdicts),
            "called_photo": sum(verdict.label == "photo" for verdict in verdicts),
            "gated": sum(verdict.stage == "autoencoder" for verdict in verdicts),
        }
    seconds = (time.process_time() - since) / sum(map(len, sources.values()))
    return {"by_source": by_source, "cpu_seconds_a_picture": round(seconds, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sd", type=Path, help="Stable Diffusion's pictures; the first 150 train")
    parser.add_argument("photos", type=Path, help="likewise")
    parser.add_argument("--other-sd", type=Path, nargs="*", default=[], help="other people's")
    parser.add_argument("--other-photos", type=Path, nargs="*", default=[])
    parser.add_argument("--unknown", type=Path, nargs="*", default=[], help="of other generators: any name is wrong")
    parser.add_argument("--autoencoder", action="store_true", help="with Stable Diffusion's")
    parser.add_argument("--alterations", nargs="+", choices=ALTERATIONS, default=list(ALTERATIONS))
    parser.add_argument("--tested", type=int, default=60, help="the last so many pictures of each source")
    parser.add_argument("--cache", type=Path, required=True)
    options = parser.parse_args()
    folders = {"SD": options.sd, "photo": options.photos}
    model, sources = options.cache / "model", {}
    for label, own in folders.items():
        sources[label, ""] = read(sorted(own.iterdir())[:TRAINING])
    for label, others in {"SD": options.other_sd, "photo": options.other_photos, OUTLIER: options.unknown}.items():
        for folder in others:
            sources[label, folder.name] = read(sorted(folder.rglob("*.*"))[-options.tested :])
    sources = without_repeats(sources)
    lessons = [as_file(pixels, label) for label in folders for pixels in sources.pop((label, ""))]
    if not model.exists():
        autoencoders = [AutoencoderSource("sd", "SD")] if options.autoencoder else []
        supervisor = keeping_checkpoints_in(options.cache)
        print("held out", train(lessons, model, autoencoders=autoencoders, supervisor=supervisor), flush=True)
    cascade, result = Cascade.load(model), {}
    for name in options.alterations:
        if not (kept := options.cache / f"{name}.json").exists():
            chosen = {key: each for key, each in sources.items() if name != "watermarked" or key[0] == "photo"}
            kept.write_text(json.dumps(judge(cascade, chosen, ALTERATIONS[name])))
        result[name] = json.loads(kept.read_text())
        print(name, result[name], flush=True)
    record("found, with the autoencoder" if options.autoencoder else "found", result)


if __name__ == "__main__":
    main()
