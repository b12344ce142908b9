"""Spends one query on clean images, and explains what came back."""

import numpy as np

from redloop.outbox import outcomes, single
from redloop.protocols import BadReply, excerpt, read_reply
from redloop.resources import fit
from redloop.resources.datasets import Catalogue, Originals
from redloop.resources.labels import match_classes
from redloop.rounds.labels import misfit
from redloop.schemas.campaigns import CallView
from redloop.schemas.checks import CheckView
from redloop.schemas.states import Outcome
from redloop.schemas.targets import TargetSpec
from redloop.store import Store, find
from redloop.store.tables import Dataset, Target
from redloop_models.core.outputs import Answers
from redloop_models.core.pictures import Picture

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
        catalogue = Catalogue.of(dataset)
    spec, originals = target.spec, Originals(store, dataset)
    count = min(dataset.count, spec.per_request if dataset.shape else 1)
    fit.check_query_fit(catalogue.shapes, spec)
    ids = catalogue.ids[:count]
    call, reply = single.ask_once(store, target, [Picture(originals[each]) for each in range(count)], ids)

    findings, usable = [f"Sent {count} images of shape {catalogue.shapes[0]} to {call.url}."], False
    if call.outcome != Outcome.ANSWERED:
        findings.append(f"It failed: {call.detail}. {outcomes.advice(call)}".strip())
    else:
        findings.append(f"It answered in {(call.finished_at or 0) - call.sent_at:.2f} s: {excerpt(reply.body)}")
        try:
            answers = read_reply(spec, reply.body, ids, None)
        except BadReply as error:
            findings.append(f"The reply cannot be used: {error}.")
        else:
            usable = _explain(spec, answers, match_classes(catalogue, None, answers.space).labels[:count], findings)
    return CheckView(usable=usable, findings=findings, call=CallView.model_validate(call))


def _explain(spec: TargetSpec, answers: Answers, labels: list[int | None], findings: list[str]) -> bool:
    logits = answers.logits[answers.usable]
    classes, predictions = logits.shape[1], np.nanargmax(logits, axis=1).tolist()
    complete = answers.space.complete
    findings.append(f"The rows are {_MEANING[answers.space.kind]}.")
    findings.append(f"There are {'' if complete else 'at least '}{classes} classes.")
    if answers.space.kind == "logits":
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
