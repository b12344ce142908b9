"""Predicts or evaluates with an attribution or watermark model, and keeps a verdict and a thumbnail for each image."""

from dataclasses import asdict
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from redloop.schemas.forensics import Scoring, Task
from redloop_models.forensics.interface import PictureVerdict
from redloop_models.images import PictureFile
from redloop_workers.forensics import score
from redloop_workers.workspace import JobOutput, Workspace, in_workspace

_THUMBNAIL = (3, 64, 64)


@in_workspace
def run(options: Scoring, workspace: Workspace) -> JobOutput:
    task: Task = "attribution" if options.kind.startswith("attribution") else "watermark"
    labelled, job, rows = options.kind.endswith("evaluate"), workspace.attempt.job, list[dict[str, Any]]()
    table = workspace.scratch / ("labels.csv" if task == "attribution" else "scores.csv")
    model, images = workspace.file(options.model), workspace.file(options.images)
    with (workspace.scratch / "thumbnails").open("w+b") as thumbnails:

        def keep(example: PictureFile, verdict: PictureVerdict) -> None:
            place = {"job_id": job.id, "position": len(rows), "truth": example.label if labelled else None}
            rows.append(asdict(verdict) | place)
            thumbnails.write(np.zeros(_THUMBNAIL, np.uint8).tobytes() if verdict.problem else _thumbnail(example))

        _write_header(thumbnails, 0)
        summary = score(task, model, images, workspace.supervisor, table=table, labelled=labelled, each=keep)
        _write_header(thumbnails, len(rows))
        thumbnails.seek(0)
        workspace.attempt.store.blobs.write(job.thumbnails_blob, thumbnails)
    return JobOutput(summary, [table], rows)


def _thumbnail(example: PictureFile) -> bytes:
    picture = ImageOps.fit(Image.fromarray(example.decode().transpose(1, 2, 0)), _THUMBNAIL[1:])
    return np.asarray(picture).transpose(2, 0, 1).tobytes()


def _write_header(file: IO[bytes], count: int) -> None:
    """NumPy pads its header so that the count can be filled in afterwards, and the rows need no memory."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *_THUMBNAIL)})
