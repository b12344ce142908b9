"""Trains a watermark detector."""

from redloop.schemas.forensics import WatermarkTraining
from redloop_workers.forensics import train_watermark
from redloop_workers.workspace import JobOutput, Workspace, in_workspace


@in_workspace
def run(options: WatermarkTraining, workspace: Workspace) -> JobOutput:
    model = workspace.scratch / "watermark-model"
    return JobOutput(train_watermark(workspace.file(options.images), model, options, workspace.supervisor), [model])
