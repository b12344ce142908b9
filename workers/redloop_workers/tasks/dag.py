"""Attacks an object detector with Dense Adversary Generation."""

from redloop.schemas.evaluations import Dag
from redloop_workers.evaluations import run_dag
from redloop_workers.workspace import JobOutput, Workspace, in_workspace


@in_workspace
def run(options: Dag, workspace: Workspace) -> JobOutput:
    images, annotations = workspace.file(options.images), workspace.file(options.annotations)
    summary = run_dag(images, annotations, workspace.model(options.model), workspace.out, options, workspace.supervisor)
    return JobOutput.of_evaluation(summary, workspace.out)
