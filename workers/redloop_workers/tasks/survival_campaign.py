"""A campaign's sweep comes to a worker twice: for its queries to be crafted, and for their answers to be counted.

In between it waits, and holds no worker, while the control plane takes the queries through the gate.
"""

import torch
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.queue import jobs
from redloop.reports.evaluations import write_evaluation
from redloop.resources import sweeps
from redloop.rounds.pixels import StoredPixels
from redloop.rounds.sweeping import rank_of
from redloop.schemas.evaluations import SurvivalCampaign
from redloop.store import find
from redloop.store.tables import Campaign, Image, ObservationRow, SweepQuery
from redloop_models.core.outputs import stacked
from redloop_models.supervision import Summary
from redloop_models.survival.destruction import UNKNOWN, attack_figures
from redloop_models.survival.transformations import Setting, generator_for, to_eight_bits, transform
from redloop_workers.attempt import Attempt
from redloop_workers.workspace import JobOutput, Workspace, in_workspace


@in_workspace
def run(request: SurvivalCampaign, workspace: Workspace) -> None:
    attempt, store = workspace.attempt, workspace.attempt.store
    with store.snapshot() as session:
        campaign = find(session, Campaign, request.campaign_id)
        examples = sweeps.examples_of(session, campaign.id)
        spent = len(session.scalars(select(SweepQuery.id).filter_by(job_id=attempt.job.id)).all())
        batches = [] if spent else sweeps.batches(session, campaign, request)[: request.queries]
        summary = {} if batches else _summary(session, campaign, examples, request) | {"queries": spent}
    if batches:
        _craft(attempt, campaign, examples, batches)
        return
    workspace.out.mkdir()
    workspace.finish(
        JobOutput.of_evaluation(write_evaluation("survival", summary, workspace.out), workspace.out, zipped=False)
    )
    store.blobs.delete(f"{attempt.job.folder}/queries")


def _craft(attempt: Attempt, campaign: Campaign, examples: list[Image], batches: list[list[sweeps.SweepSlot]]) -> None:
    store, job, queries = attempt.store, attempt.job, list[SweepQuery]()
    pixels, by_position = StoredPixels(store, campaign), {image.position: image for image in examples}
    for slots in batches:
        attempt.progress(len(queries) / len(batches))
        views = []
        entries = pixels.entries([by_position[slot.position] for slot in slots])
        for (position, _, name, strength), entry in zip(slots, entries, strict=True):
            setting = Setting(name, strength)
            views.append(
                transform(torch.tensor(entry.pixels), setting, generator_for(campaign.options.seed, position, setting))
            )
        # Rounding would by itself undo a float campaign's examples, and be blamed on the transformation.
        batch = to_eight_bits(torch.stack(views)) if campaign.options.eight_bit else torch.stack(views)
        blob = store.blobs.put_array(f"{job.folder}/queries", batch.numpy())
        queries.append(SweepQuery(campaign_id=campaign.id, job_id=job.id, blob=blob, slots=slots))
    attempt.log(f"crafted {len(queries)} queries, which now wait for the gate")
    attempt.beat()
    with jobs.waiting(store, job) as session:
        session.add_all(queries)


def _summary(session: Session, campaign: Campaign, examples: list[Image], request: SurvivalCampaign) -> Summary:
    known, sweep = sweeps.answers(session, campaign.id), [Setting(*setting) for setting in request.sweep]
    columns = [[known.get(slot, UNKNOWN) for slot in sweeps.slots_for(examples, setting)] for setting in sweep]
    best = [image.best_observation for image in examples]
    own = select(ObservationRow.position, ObservationRow.logits).filter_by(campaign_id=campaign.id)
    replies = dict(session.execute(own.where(ObservationRow.id.in_(best))).all())
    assert campaign.space is not None
    scores = campaign.options.criterion.scores(
        stacked([replies[each.position] for each in examples], campaign.space), campaign.space
    )
    attacked = torch.tensor([rank_of(row, each.label or 0) for row, each in zip(scores, examples, strict=True)])
    transformed = torch.tensor(columns).T
    notes = ["A campaign's examples lie as near the boundary as it could get, so little is needed to undo them."]
    if missing := int((transformed == UNKNOWN).sum()):
        notes.append(f"{missing} answers were lost, and do not count. Another sweep would ask for those alone.")
    return {
        "model": campaign.target.name,
        "campaign": campaign.name,
        "images": len(examples),
        "attacks": [attack_figures("campaign", None, torch.zeros(len(examples)), attacked, transformed, sweep)],
        "clean_still_right": [],
        "findings": [],
        "examples": [],
        "notes": notes,
    }
