"""Attribution and watermark jobs: fetch the files, run, and store the model, or the CSV and the verdicts."""

import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps
from sqlalchemy import insert

from redloop.resources import files
from redloop.schemas.forensics import AttributionTraining, Scoring, Task, WatermarkTraining
from redloop.store import tables
from redloop_models.forensics.examples import Example
from redloop_models.forensics.interface import Verdict
from redloop_models.supervision import Summary, Supervisor
from redloop_workers import forensics, job_files
from redloop_workers.attempt import Attempt

_THUMBNAIL = (3, 64, 64)


def run(attempt: Attempt) -> None:
    store, request = attempt.store, files.REQUEST.validate_python(attempt.job.payload)
    assert isinstance(request, AttributionTraining | WatermarkTraining | Scoring)
    supervisor = job_files.supervisor_of(attempt)
    with tempfile.TemporaryDirectory() as name:
        scratch, verdicts = Path(name), list[dict[str, Any]]()
        paths = job_files.fetch(attempt, request.files, scratch)
        if isinstance(request, Scoring):
            summary, made = _score(attempt, request, paths, scratch, supervisor, verdicts)
        else:
            summary, made = _train(request, paths, scratch, supervisor)
        output = job_files.stored(attempt, made)
    with attempt.finishing(summary) as session:
        session.add(output)
        if verdicts:
            session.execute(insert(tables.Verdict), verdicts)
    store.blobs.delete(job_files.checkpoints_of(attempt))


def _train(
    request: AttributionTraining | WatermarkTraining, paths: dict[int, Path], scratch: Path, supervisor: Supervisor
) -> tuple[Summary, Path]:
    images, model = paths[request.images], scratch / f"{request.kind.removesuffix('-train')}-model"
    if isinstance(request, WatermarkTraining):
        summary = forensics.train_watermark(images, model, request, supervisor)
    else:
        sources = [(each.kind, each.label, paths.get(each.checkpoint or 0)) for each in request.autoencoders]
        extra, photos = paths.get(request.extra or 0), paths.get(request.photos or 0)
        summary = forensics.train_attribution(images, model, request, supervisor, extra, photos, sources)
    return summary, Path(shutil.make_archive(str(model), "zip", model))


def _score(
    attempt: Attempt,
    request: Scoring,
    paths: dict[int, Path],
    scratch: Path,
    supervisor: Supervisor,
    rows: list[dict[str, Any]],
) -> tuple[Summary, Path]:
    task: Task = "attribution" if request.kind.startswith("attribution") else "watermark"
    labelled, table = (
        request.kind.endswith("evaluate"),
        scratch / ("labels.csv" if task == "attribution" else "scores.csv"),
    )
    with (scratch / "thumbnails").open("w+b") as thumbnails:

        def keep(example: Example, verdict: Verdict) -> None:
            place = {"job_id": attempt.job.id, "position": len(rows), "truth": example.label if labelled else None}
            rows.append(asdict(verdict) | place)
            thumbnails.write(np.zeros(_THUMBNAIL, np.uint8).tobytes() if verdict.problem else _thumbnail(example))

        _write_header(thumbnails, 0)
        model, images = paths[request.model], paths[request.images]
        summary = forensics.score(task, model, images, supervisor, table=table, labelled=labelled, each=keep)
        _write_header(thumbnails, len(rows))
        thumbnails.seek(0)
        attempt.store.blobs.write(attempt.job.thumbnails_blob, thumbnails)
    return summary, table


def _thumbnail(example: Example) -> bytes:
    picture = ImageOps.fit(Image.fromarray(example.decode().transpose(1, 2, 0)), _THUMBNAIL[1:])
    return np.asarray(picture).transpose(2, 0, 1).tobytes()


def _write_header(file: IO[bytes], count: int) -> None:
    """NumPy pads its header so that the count can be filled in afterwards, and the rows need no memory."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *_THUMBNAIL)})
