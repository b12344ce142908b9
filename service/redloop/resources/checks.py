"""Spends one query on clean images, and explains what came back."""

import numpy as np

from redloop.outbox import calls, outcomes, single
from redloop.protocols.replies import BadReply, excerpt, reply_rows
from redloop.protocols.requests import query_request
from redloop.protocols.scores import Answers, read_answers
from redloop.resources import fit
from redloop.resources.datasets import Catalogue
from redloop.resources.targets import key_of
from redloop.rounds.labels import misfit
from redloop.schemas.campaigns import CallView, CheckView
from redloop.schemas.states import Action, Outcome
from redloop.schemas.targets import TargetSpec
from redloop.store import Store, find
from redloop.store.tables import Dataset, Target

_MEANING = {
    "logits": "logits, the most useful kind",
    "probabilities": "probabilities, whose logarithms will serve as logits",
    "top-k": "top-k scores; the other classes will count as unknown",
    "labels": "labels only, so expect larger distances than scores would give",
}


def check_target(store: Store, target_id: int, dataset_id: int) -> CheckView:
    with store.read() as session:
        target, dataset = find(session, Target, target_id), find(session, Dataset, dataset_id)
        fit.require_ready(dataset)
        catalogue = Catalogue.model_validate(dataset.catalogue)
    spec, key = target.spec, key_of(store, target)
    count = min(dataset.count, spec.batch_size)
    fit.check_query_fit(dataset, spec)
    labels, ids = fit.labels_for(catalogue, spec)[0][:count], catalogue.ids[:count]
    request = query_request(spec, key, store.blobs.rows(str(dataset.pixels_blob), range(count)), ids)
    call = single.call_once(store, target, Action.QUERY, request, key)

    findings = [f"Sent {count} images of shape {tuple(dataset.shape)} to {request.url}."]
    reply, usable = calls.stored_reply(store, call), False
    if reply is None or call.outcome != Outcome.ANSWERED:
        findings.append(f"It failed: {call.detail}. {outcomes.advice(call)}".strip())
    else:
        findings.append(f"It answered in {(call.finished_at or 0) - call.sent_at:.2f} s: {excerpt(reply.body)}")
        try:
            answers = read_answers(spec, reply_rows(spec, reply.body, ids), None, None)
        except BadReply as error:
            findings.append(f"The reply cannot be used: {error}.")
        else:
            usable = _explain(spec, answers, labels, findings)
    return CheckView(usable=usable, findings=findings, call=CallView.model_validate(call))


def _explain(spec: TargetSpec, answers: Answers, labels: list[int | None], findings: list[str]) -> bool:
    logits = answers.logits[answers.usable]
    classes, predictions = logits.shape[1], np.nanargmax(logits, axis=1).tolist()
    complete = answers.output in ("logits", "probabilities") or spec.class_count is not None
    findings.append(f"The rows are {_MEANING[answers.output]}.")
    findings.append(f"There are {'' if complete else 'at least '}{classes} classes.")
    if answers.output == "logits":
        findings.append(f"The logits run from {logits.min():.4g} to {logits.max():.4g}.")
    if bad := len(labels) - len(logits):
        findings.append(f"{bad} of {len(labels)} rows were missing or unusable.")
    if len(logits) >= 10 and len(set(predictions)) == 1:
        findings.append(f"Every image got class {predictions[0]}. Check the layout, range and normalisation.")

    known = [label for label, usable in zip(labels, answers.usable, strict=True) if usable and label is not None]
    if not known:
        findings.append("There are no labels to compare with; a campaign would take these predictions as labels.")
        return True
    pairs = list(zip(known, predictions, strict=True))
    problem = misfit(pairs, classes, highest=max(known) if complete else 0)
    findings.append(problem or f"It agrees with {sum(a == b for a, b in pairs)} of {len(pairs)} labels.")
    return problem is None
