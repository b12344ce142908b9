"""What reading images costs: a sample of 50,000 files, 10,000 small images, and 100 phone photos.

    python benchmarks/reading.py SCRATCH [CASE ...]

The files are made in SCRATCH the first time. They take 1 GB, and the photos need 4 GB more while they are stored.
Each case is read and stored in a process of its own, and reports its CPU seconds and its peak memory.
"""

import argparse
import io
import json
import multiprocessing
import resource
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from redloop.resources import datasets
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.originals import Originals
from redloop_models.images import read_images

RESULTS = Path(__file__).parent / "results/reading.json"
CASES = {  # the input, and the size of the sample
    "sample-of-folders": ("folders", 100),
    "sample-of-zip": ("folders.zip", 100),
    "sample-of-sheet": ("sheet", 100),
    "small-images": ("small", None),
    "phone-photos": ("photos", None),
}


def jpeg(width: int, height: int, seed: int) -> bytes:
    """Smooth shapes under a camera's grain."""
    generator, file = np.random.default_rng(seed), io.BytesIO()
    shapes = Image.fromarray(generator.integers(20, 230, (height // 16, width // 16, 3), np.uint8))
    grain = generator.integers(0, 12, (height, width, 1), np.uint8)
    Image.fromarray(np.asarray(shapes.resize((width, height), Image.Resampling.BILINEAR)) + grain).save(
        file, "JPEG", quality=90
    )
    return file.getvalue()


def files_of(name: str) -> Iterator[tuple[str, bytes]]:
    if name == "photos":
        photos = [jpeg(4032, 3024, 0), jpeg(3024, 4032, 1)]
        yield from ((f"IMG_{index}.jpg", photos[index % 2]) for index in range(100))
    elif name == "small":
        yield from ((f"{index % 10}/{index}.jpg", jpeg(32, 32, index)) for index in range(10_000))
    else:
        picture, rows = jpeg(128, 96, 0), [(f"val_{index:08}.jpg", index % 1000) for index in range(50_000)]
        yield from ((file if name == "sheet" else f"class{label}/{file}", picture) for file, label in rows)
        if name == "sheet":
            yield "val.csv", ("image,label\n" + "".join(f"{file},{label}\n" for file, label in rows)).encode()


def make(path: Path) -> None:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files_of(path.stem):
                archive.writestr(name, content)
        return
    for name, content in files_of(path.name):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)


def measure(path: Path, sample: int | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=path.parent) as home:
        store, start = Store(Settings(home=Path(home))), time.process_time()
        images = read_images(path, sample=sample)
        read = time.process_time()
        dataset = datasets.find_or_add(store, path.name, images)
        stored = time.process_time()
        originals = Originals(store, dataset)
        for position in range(0, len(images), len(images) // 100):
            originals[position]
        return {
            "read_seconds": round(read - start, 2),
            "store_seconds": round(stored - read, 2),
            "seconds_to_fetch_100": round(time.process_time() - stored, 3),
            "stored_mb": round(dataset.details["packed_bytes"] / 10**6),
            "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    args = parser.parse_args()
    args.scratch.mkdir(parents=True, exist_ok=True)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in args.cases or CASES:
            name, sample = CASES[case]
            if not (args.scratch / name).exists():
                pool.submit(make, args.scratch / name).result()
            results[case] = pool.submit(measure, args.scratch / name, sample).result()
            print(case, results[case], flush=True)
    RESULTS.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
