"""Trains the cascade that tells which generator made an image."""

from redloop.schemas.forensics import AttributionTraining
from redloop_workers.forensics import train_attribution
from redloop_workers.workspace import JobOutput, Workspace, in_workspace


@in_workspace
def run(options: AttributionTraining, workspace: Workspace) -> JobOutput:
    images, model = workspace.file(options.images), workspace.scratch / "attribution-model"
    extra, photos = workspace.optional_file(options.extra), workspace.optional_file(options.photos)
    sources = [(each.kind, each.label, workspace.optional_file(each.checkpoint)) for each in options.autoencoders]
    return JobOutput(train_attribution(images, model, options, workspace.supervisor, extra, photos, sources), [model])
