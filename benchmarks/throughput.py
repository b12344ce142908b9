"""The plumbing alone: the random strategy against a trivial target in another process.

python benchmarks/throughput.py rate batched history images photos [--postgres]
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import skimage.data
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from redloop.resources import campaigns, datasets, targets
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.campaigns import NewCampaign
from redloop.schemas.targets import NewTarget
from redloop.settings import Settings
from redloop.store import Store
from redloop_models.images import ImageSet
from redloop_workers.worker import Worker
from support.books import BookkeepingTarget
from support.driving import REDLOOP, environment
from support.servers import Postgres
from support.target import KEY

SMALL, PHOTO = (3, 28, 28), (3, 224, 224)


def _serve(pipe, shape, limits):
    with BookkeepingTarget(**limits) as target:
        target.weights = np.random.default_rng(0).normal(size=(np.prod(shape), 10)).astype(np.float32)
        linear = target.logits
        target.logits = lambda images: np.sin(linear(images))  # so that small changes fool it, as they do real ones
        pipe.send(target.url)
        while not pipe.poll(0.5):
            target.pictures.clear()
        pipe.send((target.arrivals, sum(target.breaches.values())))


@contextmanager
def target_process(shape, **limits):
    """Yields its address, and a function that ends it and gives its books."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, shape, limits), daemon=True)
    process.start()
    yield ours.recv(), lambda: ours.send(None) or ours.recv()
    process.kill()


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, *SMALL), np.uint8)


def command(folder, database, images, *flags):
    np.savez(folder / "images.npz", images=images)
    arguments = [*REDLOOP, "run", "images.npz", "--strategy", "random", *map(str, flags)]
    variables = environment(folder / "home", target_key=KEY, **({"database_url": database} if database else {}))
    return subprocess.Popen(arguments, cwd=folder, env=variables, stdout=subprocess.DEVNULL)


def rate(folder, database):
    """The share of 100 requests a second that `redloop run` uses, one at a time."""
    with target_process(SMALL, rate=100) as (url, books):
        flags = ["--target", f"{url}/picture", "--protocol", "raw", "--rate", "100/s", "--budget", 2000]
        command(folder, database, noise(100), *flags).wait()
        arrivals, breaches = books()
    return {"share used": (len(arrivals) - 1) / (arrivals[-1] - arrivals[0]) / 100, "too fast": breaches}


def round_costs(folder, database, images, rounds):
    """CPU seconds of each round of 100, for the control plane and the worker together."""
    store = Store(Settings(home=folder / "home", database_url=database))
    with target_process(SMALL) as (url, _):
        ids = list(range(images))
        pixels = noise(images).astype(np.float32) / 255
        dataset = datasets.find_or_add(
            store, "noise", ImageSet(pixels=pixels, ids=ids, names=[*map(str, ids)], labels=None)
        )
        target = targets.register(
            store, NewTarget(name="linear", url=url, task="task", key=KEY, submit=False, query_every=0)
        )
        campaigns.create(
            store, NewCampaign(dataset_id=dataset.id, target_id=target.id, strategy="random", rounds=10**5)
        )
        scheduler, worker, costs = Scheduler(store), Worker(store), []
        scheduler.tick()
        for _ in range(rounds):
            start = time.process_time()
            assert worker.work()
            scheduler.tick()
            scheduler.drain()
            costs.append(time.process_time() - start)
    return costs


def batched(folder, database):
    return {"answers a CPU second": 100 / statistics.mean(round_costs(folder, database, 100, 120)[20:])}


def history(folder, database):
    costs = round_costs(folder, database, 100, 1020)
    early, late = (statistics.median(costs[middle - 20 : middle + 20]) for middle in (100, 1000))
    return {"round 100, ms": 1000 * early, "round 1,000, ms": 1000 * late}


def images(folder, database):
    """The 100 rounds that follow the clean ones, and the next 100."""
    return {
        "a round among 10,000 images, ms": 1000 * statistics.median(round_costs(folder, database, 10_000, 300)[100:])
    }


def photos(folder, database, answers=1000):
    """100 photos of 224 px, 8-bit. The memory is of the command and its worker together."""
    whole = [
        np.asarray(Image.fromarray(getattr(skimage.data, name)()).resize((448, 448)))
        for name in ("astronaut", "coffee", "chelsea", "rocket")
    ]
    crops = np.stack(
        [
            photo[top : top + 224, left : left + 224]
            for photo in whole
            for top in range(0, 225, 56)
            for left in range(0, 225, 56)
        ]
    )
    with target_process(PHOTO) as (url, _):
        flags = ["--target", f"{url}/picture", "--protocol", "raw", "--query-every", 0, "--budget", 100 * answers]
        process, memory = psutil.Process(command(folder, database, crops, *flags).pid), []
        while process.status() != psutil.STATUS_ZOMBIE:
            memory.append(sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.5)
    disk = sum(path.stat().st_size for path in (folder / "home").rglob("*"))
    return {
        "answers each": answers,
        "MB at half way": max(memory[: len(memory) // 2]) / 1e6,
        "MB at most": max(memory) / 1e6,
        "disk, MB": disk / 1e6,
    }


def main():
    cases = {case.__name__: case for case in (rate, batched, history, images, photos)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--postgres", action="store_true", help="starts its own")
    parser.add_argument("--answers", type=int, default=1000, help="for each photo")
    arguments = parser.parse_args()
    with ExitStack() as running:
        if postgres := arguments.postgres and Postgres():
            running.callback(postgres.close)
        for name in arguments.cases:
            with tempfile.TemporaryDirectory() as folder:
                more = [arguments.answers] if name == "photos" else []
                figures = cases[name](Path(folder), postgres.new_database() if postgres else None, *more)
            print(json.dumps({key: round(value, 3) for key, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
