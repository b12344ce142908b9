"""Spends a query or a few on clean images, and explains what came back."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from redloop.errors import BadInput, Conflict, one_line
from redloop.outbox import outcomes, single
from redloop.outbox.transport import Reply
from redloop.protocols import AmbiguousReply, BadReply, check_shapes, excerpt, query_request, read_reply
from redloop.resources import fit
from redloop.resources.answers import drawn_png, draws
from redloop.resources.targets import discover
from redloop.rounds.labels import misfit
from redloop.rounds.matching import Matching, match_classes, reported_classes
from redloop.rounds.replies import store_reading
from redloop.schemas.campaigns import CallView
from redloop.schemas.checks import (
    CheckedClass,
    CheckedImage,
    CheckView,
    Fault,
    ReceivedReply,
    SentRequest,
    UnderstoodOutput,
)
from redloop.schemas.limits import Window
from redloop.schemas.states import Outcome
from redloop.schemas.targets import TargetSpec
from redloop.store import Store, events, find
from redloop.store.events import COMMAND_LINE
from redloop.store.originals import Catalogue, Originals
from redloop.store.tables import Call, Dataset, Target
from redloop_models.core.criteria import Threshold
from redloop_models.core.outputs import OutputSpace, filled, stacked
from redloop_models.core.pictures import Medium, Picture
from redloop_models.core.target_types import ParsedType, RelativeType, UnclearAnswer, compared, type_of

_FEW = 5  # queries, where one cannot hold a batch
_QUICK_SECONDS = 2
_AMPLE_QUOTA = 500
_SHOWN = 8
_MEANING = {
    "logits": "logits, the most useful kind",
    "probabilities": "probabilities, whose logarithms will serve as logits",
    "top-k": "top-k scores; the other classes will count as unknown",
    "tags": "independent scores, which suit a threshold",
    "labels": "labels only, so expect larger distances than scores would give",
}


@dataclass
class _Heard:
    """What the replies have said so far. As in a campaign, the labels are matched to the first one's classes."""

    catalogue: Catalogue
    rows: dict[int, np.ndarray] = field(default_factory=dict)  # the usable ones, by the image's position
    space: OutputSpace | None = None
    matching: Matching | None = None
    fault: Fault | None = None
    problem: str = ""

    def take(self, spec: TargetSpec, call: Call, reply: Reply | None, positions: Sequence[int]) -> None:
        if reply is None or call.outcome != Outcome.ANSWERED:
            self.fault, self.problem = "call", f"It failed: {call.detail}. {outcomes.advice(call)}".strip()
            return
        try:
            answers = read_reply(spec, reply.body, [self.catalogue.ids[each] for each in positions], self.space)
            shapes, objects = [self.catalogue.shapes[each] for each in positions], self.catalogue.objects or ()
            answers = compared(answers, None, positions, shapes, {}, dict(enumerate(objects)).get)
        except (BadReply, UnclearAnswer) as error:
            self.fault = "ambiguous" if isinstance(error, AmbiguousReply | UnclearAnswer) else "reply"
            self.problem = f"The reply cannot be used: {error}."
            return
        rows = zip(positions, answers.rows, answers.usable, strict=True)
        self.rows |= {position: row for position, row, usable in rows if usable}
        first, self.space = self.space is None or self.space.blank, answers.space
        if first and not isinstance(type_of(self.space), RelativeType):
            try:
                self.matching = match_classes(self.catalogue, None, answers.space)
                self.space = self.matching.space
            except BadInput as error:
                self.fault, self.problem = "labels", f"The labels cannot be used: {str(error).rstrip('.')}."

    @property
    def named(self) -> list[int]:
        """The columns that replies have reported. The others are only the data set's labels, which may yet turn up."""
        assert self.space is not None
        if self.space.complete or not self.space.names:
            return list(range(self.space.classes))
        return reported_classes(stacked(list(self.rows.values()), self.space), self.space)

    def label(self, position: int) -> int | None:
        return self.matching.labels[position] if self.matching else None

    def prediction(self, position: int) -> int | None:
        """None also for a tie, as where nothing was found or the text named no class."""
        if position not in self.rows or self.space is None:
            return None
        scores = filled(stacked([self.rows[position]], self.space))[0]
        return int(scores.argmax()) if np.ptp(scores) or len(scores) == 1 else None

    def class_name(self, number: int | None) -> str | None:
        names = self.space.names if self.space else ()
        return None if number is None else names[number] if number < len(names) else str(number)


def check_target(
    store: Store, target_id: int, dataset_id: int, *, threshold: str | None = None, by: str = COMMAND_LINE
) -> CheckView:
    with store.read() as session:
        dataset = find(session, Dataset, dataset_id)
        fit.require_ready(dataset)
        declared = find(session, Target, target_id).spec.declared_space
        needs_no_labels = threshold or (declared and isinstance(type_of(declared), RelativeType))
        unlabelled = {"labels": None, "class_names": None} if needs_no_labels else {}
        catalogue = Catalogue.of(dataset).model_copy(update=unlabelled)
    discover(store, target_id, again=True)
    with store.read() as session:
        target = find(session, Target, target_id)
    spec, originals = target.spec.model_copy(update={"reading": None}), Originals(store, dataset)
    fit.check_query_fit(catalogue.shapes, spec)
    check_shapes(spec, catalogue.shapes)
    match_classes(catalogue, None, spec.declared_space)  # what can be refused now costs no query

    medium, heard, asked = Medium(spec.eight_bit, spec.jpeg_quality), _Heard(catalogue), list[list[int]]()
    for positions in _requests(catalogue, spec):
        wanted = [medium.carry(originals[position]) for position in positions]
        try:
            call, reply = single.ask_once(store, target, wanted, [catalogue.ids[each] for each in positions])
        except Conflict:
            if asked:  # the gate has shut, and there is enough to tell of
                break
            raise
        pictures, asked = wanted, [*asked, positions]
        heard.take(spec, call, reply, positions)
        if heard.fault:
            break

    with store.write() as session:
        events.record(session, by, f"Checked: {target.name}", target_id=target.id)
        if heard.space is not None:
            store_reading(session, target, heard.space)
    sent = [position for positions in asked for position in positions]
    request = _describe_request(spec, pictures, [catalogue.ids[each] for each in asked[-1]])
    seconds = (call.finished_at or call.sent_at) - call.sent_at
    received = ReceivedReply(status=call.status, seconds=seconds, body=excerpt(reply.body) if reply else "")
    findings = [_spending(catalogue, sent, len(asked), request.url)]
    if heard.fault != "call":
        findings.append(f"It answered in {seconds:.2f} s: {received.body}")
    findings += _explain(heard, sent, Threshold.parse(threshold) if threshold else None)
    findings += filter(None, [fit.size_notice(catalogue.shapes, spec, originals.__getitem__)])
    return CheckView(
        usable=heard.fault is None,
        fault=heard.fault,
        findings=findings,
        notes=dataset.notes + (heard.matching.notes if heard.matching and catalogue.labels else []),
        classes=_classes(heard),
        images=[_image(heard, position, originals) for position in sent[:_SHOWN]] if heard.rows else [],
        queries=len(asked),
        call=CallView.model_validate(call),
        request=request,
        reply=received,
        understood=heard.space and _understood(heard, heard.space),
    )


def _requests(catalogue: Catalogue, spec: TargetSpec) -> list[list[int]]:
    """The images of each request. The classes take turns, so that few images cover many."""
    seen, turns = Counter[int | None](), []
    for position, label in enumerate(catalogue.labels or [None] * len(catalogue.ids)):
        turns.append((seen[label], position))
        seen[label] += 1
    order = [position for _, position in sorted(turns)]
    ample = spec.quota is None or Window.parse(spec.quota).requests >= _AMPLE_QUOTA
    count = _FEW if ample and spec.least_seconds(_FEW) <= _QUICK_SECONDS else 1
    if spec.per_request == 1:
        return [[position] for position in order[:count]]
    shapes = [shape for shape, _ in Counter(catalogue.shapes).most_common(count)]  # a request holds one
    return [[each for each in order if catalogue.shapes[each] == shape][: spec.per_request] for shape in shapes]


def _spending(catalogue: Catalogue, sent: Sequence[int], queries: int, url: str) -> str:
    shapes = {catalogue.shapes[position] for position in sent}
    images = f"{len(sent)} image{'s' * (len(sent) > 1)}"
    sizes = f"of shape {shapes.pop()}" if len(shapes) == 1 else "of their own sizes"
    return f"Sent {images} {sizes} to {url}, which spent {queries} {'query' if queries == 1 else 'queries'}."


def _describe_request(spec: TargetSpec, pictures: Sequence[Picture], ids: Sequence[int]) -> SentRequest:
    request = query_request(spec, pictures, ids)
    body = request.content
    for file in (picture.file() for picture in pictures[:_SHOWN]):
        body = body.replace(file, b"<picture>").replace(base64.b64encode(file), b"<picture>")
    return SentRequest(
        method=request.method,
        url=str(request.url),
        content_type=request.headers.get("content-type"),
        size=len(request.content),
        body="binary data" if b"\0" in body[:1000] else excerpt(body[:1000]),
        pictures=len(pictures),
    )


def _explain(heard: _Heard, sent: Sequence[int], threshold: Threshold | None) -> list[str]:
    space, findings = heard.space, []
    if space is None or not heard.rows:
        return [heard.problem]
    logits = stacked(list(heard.rows.values()), space)
    predictions = {heard.prediction(position) for position in heard.rows}
    if space.blank:
        return ["Every reply said that nothing was found, which shows no classes. Check with pictures that have some."]
    if space.reading and space.reading.path != "@":
        whose = f", as for {space.reading.service}" if space.reading.service else ""
        findings.append(f"The answer is read at {one_line(space.reading.path)}{whose}.")
    findings.append(f"The rows are {_understood(heard, space).meaning}.")
    findings += type_of(space).summarise(list(heard.rows.values()), space)
    if isinstance(type_of(space), RelativeType):
        return [*findings, *filter(None, [heard.problem])]
    if space.complete:
        findings.append(f"There are {space.classes} classes.")
    else:
        learnt = ", and their names are learnt from the replies" if space.names else ""
        findings.append(f"There are at least {max(len(heard.named), 2)} classes{learnt}.")
    if space.kind == "logits":
        offset = f", once {space.offset:g} is taken off" if space.offset else ""
        findings.append(f"The logits run from {np.nanmin(logits):.4g} to {np.nanmax(logits):.4g}{offset}.")
    if not heard.fault and (bad := len(sent) - len(logits)):
        findings.append(f"{bad} of {len(sent)} rows were missing or unusable.")
    if len(logits) >= 10 and len(predictions) == 1 and None not in predictions:
        name = heard.class_name(predictions.pop())
        findings.append(f"Every image got class {name}. Check the layout, range and normalisation.")
    findings.append(
        heard.problem or (_sides(heard, threshold, logits, space) if threshold else _agreement(heard, space))
    )
    if heard.fault in ("labels", "agreement") and space.names and space.kind != "labels":
        findings.append("A campaign with a threshold uses no labels. Give the check that threshold too.")
    return findings


def _sides(heard: _Heard, threshold: Threshold, logits: np.ndarray, space: OutputSpace) -> str:
    try:
        above = int((threshold.scores(logits, space)[:, 1] > 0).sum())
    except ValueError as error:
        heard.fault = "threshold"
        return f"The {error}."
    if threshold.column(space) is None:
        return f"No reply has named the score {threshold.score} yet. Check its spelling."
    side = "reaches" if space.ordinal else "is above"
    return f"The score {threshold.score} {side} {threshold.written} for {above} of {len(logits)} images."


def _agreement(heard: _Heard, space: OutputSpace) -> str:
    both = ((heard.label(position), heard.prediction(position)) for position in heard.rows)
    pairs = [(label, prediction) for label, prediction in both if label is not None and prediction is not None]
    if not pairs and heard.catalogue.labels:
        heard.fault = "agreement"
        return "No answer puts one class first, so none agrees with its label."
    if not pairs:
        return "There are no labels to compare with; a campaign would take these predictions as labels."
    agrees = f"It agrees with {sum(label == prediction for label, prediction in pairs)} of {len(pairs)} labels."
    if len(pairs) < min(_FEW, len(heard.catalogue.ids)):
        return f"{agrees} That is too few to judge by; a campaign checks them all."
    if problem := misfit(pairs, space.classes, highest=0):
        heard.fault = "agreement"
    return problem or agrees


def _understood(heard: _Heard, space: OutputSpace) -> UnderstoodOutput:
    meaning = _MEANING[space.kind] + (" (they come as percentages)" if space.certainty == 100 else "")
    meaning = "grades, which suit a threshold" if space.ordinal else meaning
    if isinstance(kind := type_of(space), ParsedType):
        meaning = kind.meaning if isinstance(kind, RelativeType) else f"{kind.meaning}. They give {meaning}"
    names = [space.names[each] for each in heard.named[:_SHOWN] if space.names]
    return UnderstoodOutput(
        kind=space.kind, meaning=meaning, classes=max(len(heard.named), 2), complete=space.complete, names=names
    )


def _classes(heard: _Heard) -> list[CheckedClass]:
    labels = heard.catalogue.labels or []
    matched = {label: heard.label(position) for position, label in enumerate(labels)}
    named = set(heard.named if heard.space else ())
    matched = {label: column if column in named else None for label, column in matched.items()}
    return [
        CheckedClass(name=own.name, count=own.count, target_class=heard.class_name(matched[label]))
        for label, own in zip(sorted(matched), heard.catalogue.class_counts(), strict=True)
    ]


def _image(heard: _Heard, position: int, originals: Originals) -> CheckedImage:
    row, space = heard.rows.get(position), heard.space
    drawn = drawn_png(originals[position], row, space) if row is not None and space and draws(space) else None
    catalogue, label, prediction = heard.catalogue, heard.label(position), heard.prediction(position)
    are_shares = heard.space is not None and heard.space.certainty is not None
    return CheckedImage(
        position=position,
        name=catalogue.names[position],
        label=catalogue.class_name(catalogue.labels[position]) if catalogue.labels else heard.class_name(label),
        answer=None if row is None or space is None else type_of(space).describe(row, space),
        picture=f"data:image/png;base64,{base64.b64encode(drawn).decode()}" if drawn else None,
        share=float(np.exp(heard.rows[position][prediction])) if are_shares and prediction is not None else None,
        agrees=None if label is None or prediction is None else label == prediction,
    )
