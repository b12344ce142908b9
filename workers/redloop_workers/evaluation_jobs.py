"""DAG and survival jobs: fetch the files, run, and store the summary, the report and the rest as a zip."""

import shutil
import tempfile
from pathlib import Path

from redloop.resources import files
from redloop.schemas.evaluations import Dag, Survival, SurvivalPhotos
from redloop_models.supervision import Summary
from redloop_workers import evaluations, job_files
from redloop_workers.attempt import Attempt


def run(attempt: Attempt) -> None:
    request, supervisor = files.REQUEST.validate_python(attempt.job.payload), job_files.supervisor_of(attempt)
    assert isinstance(request, Dag | Survival | SurvivalPhotos)
    with tempfile.TemporaryDirectory() as scratch:
        paths, out = job_files.fetch(attempt, request.files, Path(scratch)), Path(scratch, "results")
        images, model = paths[request.images], request.model if isinstance(request.model, str) else paths[request.model]
        if isinstance(request, Dag):
            summary = evaluations.run_dag(images, paths[request.annotations], model, out, request, supervisor)
        elif isinstance(request, Survival):
            summary = evaluations.run_survival(images, model, out, request, supervisor)
        else:
            summary = evaluations.run_survival_photos(paths[request.sheets], images, model, out, supervisor)
        finish(attempt, summary, out, Path(shutil.make_archive(str(out), "zip", out)))
    attempt.store.blobs.delete(job_files.checkpoints_of(attempt))


def finish(attempt: Attempt, summary: Summary, out: Path, *more: Path) -> None:
    for number, example in enumerate(summary["examples"]):
        with (out / example["picture"]).open("rb") as picture:
            attempt.store.blobs.write(attempt.job.example_blob(number), picture)
    made = [job_files.stored(attempt, path) for path in (*more, out / "summary.json", out / "report.html")]
    with attempt.finishing({key: value for key, value in summary.items() if key != "by_image"}) as session:
        session.add_all(made)
