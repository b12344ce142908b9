"""Measures which adversarial examples outlast transformations."""

from redloop.schemas.evaluations import Survival
from redloop_workers.evaluations import run_survival
from redloop_workers.workspace import JobOutput, Workspace, in_workspace


@in_workspace
def run(options: Survival, workspace: Workspace) -> JobOutput:
    images, model = workspace.file(options.images), workspace.model(options.model)
    summary = run_survival(images, model, workspace.out, options, workspace.supervisor)
    return JobOutput.of_evaluation(summary, workspace.out)
