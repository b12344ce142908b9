"""Ties a campaign's labels to its target's classes, and tells whether they fit. Wrong labels would score perfectly."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from redloop.errors import BadInput, as_bad_input
from redloop.rounds.marking import Marking
from redloop.rounds.matching import Matching, doubt_after_clean_pass, match_classes
from redloop.rounds.replies import store_reading
from redloop.schemas.campaigns import CampaignOptions
from redloop.store.originals import Catalogue
from redloop.store.tables import Campaign, Dataset, Image, ObservationRow
from redloop_models.core.criteria import Threshold
from redloop_models.core.outputs import Answers, OutputSpace, stacked
from redloop_models.core.target_types import require_fit

_LEAST_SKILL = 0.2  # how far from chance toward perfect the clean accuracy must be
_ENOUGH_IMAGES = 10
_ENOUGH_OF_MANY = 30  # before all are answered, since the first few may be the hard ones
_TRUST = "If the labels are right, go on by trusting them."


def match(dataset: Dataset, options: CampaignOptions, space: OutputSpace | None) -> Matching:
    """Raises BadInput where the labels, the goal or the criterion do not fit the target's classes."""
    catalogue = Catalogue.of(dataset)
    with as_bad_input():
        require_fit(options.criterion, space)
    if catalogue.objects and options.confidence is None:
        raise BadInput("annotations are for detectors; set output to boxes and give a confidence, or leave them out")
    if not options.criterion.uses_labels:
        unknown: list[int | None] = [None] * len(catalogue.ids)
        return Matching(labels=unknown, goals=unknown, space=space, notes=[])
    if space is not None and space.ordinal and len(space.names) == 1:
        raise BadInput(f"the target grades one thing, so say what counts, as with --threshold {space.names[0]}=VALUE")
    return match_classes(catalogue, options.goal, space)


def adopt_space(campaign: Campaign, marking: Marking, answers: Answers) -> None:
    """The first reply shows what the classes are, and later ones may add to them."""
    if campaign.space is not None and (answers.space.blank or not campaign.space.blank):
        if answers.space is not campaign.space and not answers.space.blank:
            campaign.space = answers.space
        return
    with as_bad_input():
        campaign.options.criterion.scores(answers.logits[answers.usable], answers.space)
    matching = match(campaign.dataset, campaign.options, answers.space)
    campaign.space = matching.space
    campaign.note(*matching.notes)
    if session := object_session(campaign):
        store_reading(session, campaign.target, answers.space)
    marking.load()
    for position, (label, goal) in enumerate(zip(matching.labels, matching.goals, strict=True)):
        marking.states[position].label, marking.states[position].goal = label, goal


def label_problem(session: Session, campaign: Campaign) -> str | None:
    answered, space = campaign.clean_answers, campaign.space
    criterion = campaign.options.criterion
    if campaign.options.trust_labels or not answered or space is None:
        return None
    if isinstance(criterion, Threshold) and answered == campaign.images and criterion.column(space) is None:
        return (
            f"No clean picture's reply named the score {criterion.score!r}, so a misspelt name would never be crossed. "
            f"The replies named {', '.join(space.names[:10]) or 'nothing'}. Add a picture that has it. "
            "If the name is right, go on by trusting the labels."
        )
    if not criterion.uses_labels:
        return None
    if answered == campaign.images and (doubt := _doubt(session, campaign, space)):
        return f"{doubt} {_TRUST}"
    if not _is_near_chance(campaign.right, answered, classes := space.classes):
        return None
    if answered < campaign.images and (
        answered < _ENOUGH_OF_MANY or _is_likely_luck(campaign.right, answered, classes)
    ):
        return None
    own = select(Image.label, Image.clean_prediction).filter_by(campaign_id=campaign.id)
    pairs = [(label or 0, prediction) for label, prediction in session.execute(own) if prediction is not None]
    return misfit(pairs, classes, highest=0)


def misfit(pairs: Sequence[tuple[int, int]], classes: int, *, highest: int, way_out: str = _TRUST) -> str | None:
    """`pairs` are a label and the clean prediction; `highest` is the highest class that the user named."""
    right = sum(label == prediction for label, prediction in pairs)
    hint = ""
    for shift, mend in ((1, "subtract 1 from"), (-1, "add 1 to")):
        if sum(label - shift == prediction for label, prediction in pairs) > max(right, len(pairs) / 2):
            hint = f" The labels look off by one: {mend} each."
    if highest >= classes:
        return f"A label or goal is {highest}, but the target has only the classes 0 to {classes - 1}.{hint}"

    if _is_near_chance(right, len(pairs), classes):
        hint = hint or " Check the order of the classes, and the layout, range and normalisation that the target takes."
        return (
            f"The target agrees with only {right} of {len(pairs)} labels on the clean images, which is near "
            f"chance, so a score would mean nothing.{hint} {way_out}"
        )
    return None


def _doubt(session: Session, campaign: Campaign, space: OutputSpace) -> str | None:
    """Replies that show only some classes can hide a label that is none of the target's."""
    if space.complete:
        return None
    images = select(Image.state).filter_by(campaign_id=campaign.id).order_by(Image.position)
    standings = session.scalars(images).all()
    clean = [standing.clean.observation for standing in standings if standing.clean]
    own = select(ObservationRow.logits).filter_by(campaign_id=campaign.id).where(ObservationRow.id.in_(clean))
    logits = stacked(session.scalars(own.order_by(ObservationRow.position)).all(), space)
    given = [standing.label if standing.labelled else None for standing in standings]
    return doubt_after_clean_pass(Catalogue.of(campaign.dataset), given, logits, space)


def _least_accuracy(classes: int) -> float:
    return 1 / classes + _LEAST_SKILL * (1 - 1 / classes)


def _is_near_chance(right: int, images: int, classes: int) -> bool:
    return right == 0 or (images >= _ENOUGH_IMAGES and right / images < _least_accuracy(classes))


def _is_likely_luck(right: int, images: int, classes: int) -> bool:
    """Within three deviations of the least accuracy that will do."""
    least = _least_accuracy(classes)
    return right > images * least - 3 * (images * least * (1 - least)) ** 0.5
