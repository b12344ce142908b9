"""Scores photographs of a survival job's printed sheets."""

from redloop.schemas.evaluations import SurvivalPhotos
from redloop_workers.evaluations import run_survival_photos
from redloop_workers.workspace import JobOutput, Workspace, in_workspace


@in_workspace
def run(options: SurvivalPhotos, workspace: Workspace) -> JobOutput:
    sheets, photos = workspace.file(options.sheets), workspace.file(options.images)
    summary = run_survival_photos(sheets, photos, workspace.model(options.model), workspace.out, workspace.supervisor)
    return JobOutput.of_evaluation(summary, workspace.out)
