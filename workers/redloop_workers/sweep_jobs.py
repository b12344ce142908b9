"""A campaign's sweep comes to a worker twice: for its queries to be crafted, and for their answers to be counted.

In between it waits, and holds no worker, while the control plane takes the queries through the gate.
"""

import tempfile
from pathlib import Path

import torch
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.queue import jobs
from redloop.reports.evaluations import write_evaluation
from redloop.reports.examples import best_examples
from redloop.resources import sweeps
from redloop.rounds.sweeping import rank_of
from redloop.schemas.evaluations import SurvivalCampaign
from redloop.store import find
from redloop.store.tables import Campaign, Image, Round, SweepQuery
from redloop_models.supervision import Summary
from redloop_models.survival.destruction import UNKNOWN, attack_figures
from redloop_models.survival.transformations import Setting, generator_for, to_eight_bits, transform
from redloop_workers import evaluation_jobs
from redloop_workers.attempt import Attempt


def run(attempt: Attempt) -> None:
    store, request = attempt.store, SurvivalCampaign.model_validate(attempt.job.payload)
    with store.snapshot() as session:
        campaign = find(session, Campaign, request.campaign_id)
        examples = sweeps.examples_of(session, campaign.id)
        spent = len(session.scalars(select(SweepQuery.id).filter_by(job_id=attempt.job.id)).all())
        batches = [] if spent else sweeps.batches(session, campaign, request)[: request.queries]
        summary = {} if batches else _summary(session, campaign, examples, request) | {"queries": spent}
    if batches:
        _craft(attempt, campaign, examples, batches)
        return
    with tempfile.TemporaryDirectory() as out:
        evaluation_jobs.finish(attempt, write_evaluation("survival", summary, Path(out)), Path(out))
    store.blobs.delete(f"{attempt.job.folder}/queries")


def _craft(attempt: Attempt, campaign: Campaign, examples: list[Image], batches: list[list[sweeps.Slot]]) -> None:
    store, job, queries = attempt.store, attempt.job, list[SweepQuery]()
    pixels = torch.from_numpy(best_examples(store, campaign, examples))
    by_position = dict(zip((image.position for image in examples), pixels, strict=True))
    for slots in batches:
        attempt.progress(len(queries) / len(batches))
        views = []
        for position, _, name, strength in slots:
            setting = Setting(name, strength)
            views.append(
                transform(by_position[position], setting, generator_for(campaign.options.seed, position, setting))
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
    best = select(Round.number, Round.logits).filter_by(campaign_id=campaign.id)
    replies = dict(session.execute(best.where(Round.number.in_({each.best_round for each in examples}))).all())
    attacked = torch.tensor(
        [rank_of(replies[each.best_round or 0][each.best_slot], each.label or 0) for each in examples]
    )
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
