"""A campaign's verdict, in the words that the report, the terminal, the dashboard and the webhook all use."""

from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value

from redloop.errors import BadInput
from redloop.figures import figure, listed, percent, plural, radius_label
from redloop.resources import accuracy
from redloop.resources.detections import detections_of
from redloop.resources.floors import white_box_floor
from redloop.resources.validity import Validity, validity_of
from redloop.schemas.campaigns import CampaignOptions
from redloop.schemas.fields import explain
from redloop.schemas.states import CampaignState
from redloop.schemas.verdicts import CampaignVerdict, FailedCheckView, RobustAccuracy, Tone
from redloop.store import Store, events, find
from redloop.store.tables import Campaign
from redloop_models.core.target_types import RelativeCriterion
from redloop_models.core.validity import Outcome, used_gradients

_TONES: dict[Outcome | None, Tone] = {"passed": "good", "failed": "bad", "inconclusive": "warn", None: "plain"}
_MENDS = {CampaignState.RUNNING: "wait for its end", CampaignState.PAUSED: "resume it"}
_SEEN = {
    "logits": "the target's scores",
    "probabilities": "the target's scores",
    "tags": "the target's scores",
    "top-k": "the target's highest scores",
    "labels": "the target's label",
    "text": "the target's text",
    "embedding": "the target's embeddings",
    "boxes": "the target's boxes",
}


def verdict_of(session: Session, campaign: Campaign) -> CampaignVerdict | None:
    if campaign.score is None:
        return None
    validity = validity_of(session, campaign) if campaign.state == CampaignState.FINISHED else None
    robust, bar = accuracy.robust_accuracies(session, campaign, validity), campaign.options.fail_under
    outcome: Outcome | None = None if campaign.state == CampaignState.RUNNING else "inconclusive"
    outcome, failed = validity.assessment.outcome if validity else outcome, _failed_checks(campaign, validity)
    floor, floors = white_box_floor(session, campaign)
    for each in robust:
        each.floor = floors.get(each.radius)
        each.rejected &= not (outcome == "failed" and each.is_below(bar or 0))  # an upper bound is enough to fail
    falling = max((each.still_falling for each in robust), key=bool, default=None)
    verdict = CampaignVerdict(
        outcome=outcome,
        failed_checks=failed,
        sentences=("", ""),
        caveat="",
        tone=_TONES[outcome],
        shortfall="; ".join(each.problem for each in failed) or None,
        passed=None if bar is None else outcome == "passed",
        clean=accuracy.accuracy_of(campaign.right, campaign.images),
        robust=robust,
        median_change=accuracy.median_change(session, campaign),
        slope_estimate=validity.slope_estimate if validity else None,
        still_falling=falling if robust else accuracy.score_was_falling(session, campaign),
        white_box=floor,
        detections=None if campaign.state == CampaignState.RUNNING else detections_of(session, campaign),
    )
    verdict.sentences = _finding(campaign, verdict), _advice(campaign, verdict)
    verdict.caveat = _caveat(campaign, verdict)
    return verdict


def change_question(store: Store, campaign_id: int, wanted: dict[str, Any], *, by: str) -> None:
    """Set the radii or the gate."""
    with store.write() as session:
        campaign = find(session, Campaign, campaign_id, lock=True)
        if (options := _changed_options(campaign, wanted)) == campaign.options:
            return
        if options.radii != campaign.options.radii:
            campaign.exhausted &= not options.attack.searches
        campaign.options = options
        text = f"Changed the radii or the gate: {campaign.name}"
        events.record(session, by, text, campaign_id=campaign.id, target_id=campaign.target_id)


def preview_question(store: Store, campaign_id: int, wanted: dict[str, Any]) -> CampaignVerdict | None:
    """The verdict that `change_question` would lead to. Nothing is stored."""
    with store.snapshot() as session:
        campaign = find(session, Campaign, campaign_id)
        set_committed_value(campaign, "options", _changed_options(campaign, wanted))
        return verdict_of(session, campaign)


def _changed_options(campaign: Campaign, wanted: dict[str, Any]) -> CampaignOptions:
    try:
        return CampaignOptions.model_validate(dict(campaign.options) | wanted)
    except ValidationError as error:
        raise BadInput(explain(error.errors())) from error


def _failed_checks(campaign: Campaign, validity: Validity | None) -> list[FailedCheckView]:
    if validity is None:
        problem = f"the campaign is {campaign.state}" + " and has not finished" * (campaign.state in _MENDS)
        return [FailedCheckView(name="finished", problem=problem, advice=_MENDS.get(campaign.state, "start another"))]
    views, options = [], campaign.options
    for each in validity.assessment.failed:
        is_one_of_many = each.radius is not None and len(options.radii) > 1
        place = f"at {radius_label(each.radius or 0, options.threat_model.name)}, " if is_one_of_many else ""
        views.append(FailedCheckView(name=each.name, problem=place + each.problem, advice=each.advice))
    return views


def _finding(campaign: Campaign, verdict: CampaignVerdict) -> str:
    norm, images = campaign.options.threat_model.phrase, plural(campaign.images, "image")
    spent = f"{_attacker(campaign)}, in {plural(campaign.queries, 'query', 'queries')}"
    if campaign.asked != campaign.queries:
        spent += f" ({plural(campaign.asked, 'picture')})"
    clean = f"Against {spent}, the model's accuracy was {percent(verdict.clean.accuracy)} on {images} when clean"
    if isinstance(criterion := campaign.options.criterion, RelativeCriterion):
        clean += f" (an image counts while {criterion.holds})"
    elif not (campaign.dataset.labelled and criterion.uses_labels):
        clean += " (its own answers stand for the labels)"
    so_far = "" if campaign.state == CampaignState.FINISHED else " so far"
    if verdict.robust:
        shares = [
            f"{'not established' if each.rejected else f'at most {percent(each.accuracy)}'} at {each.label}"
            + _in_levels(each)
            for each in verdict.robust
        ]
        return f"{clean}, and{so_far} {listed(shares)} {norm}."
    if verdict.outcome == "inconclusive":
        return f"{clean}, and the size of change that fools it was not established."
    if verdict.median_change is None:
        return f"{clean}, and no change that fools it was found{so_far}."
    changed, change = plural(campaign.fooled - campaign.already_wrong, "image"), verdict.median_change
    size = f"{change.levels} {norm}" if campaign.options.change else f"{figure(change.norm)} {norm} ({change.levels})"
    besides = f", besides the {campaign.already_wrong:,} that needed none" * bool(campaign.already_wrong)
    return f"{clean}, and changes fooled it on {changed}{so_far}{besides}, with a median size of {size}."


def _in_levels(robust: RobustAccuracy) -> str:
    return f" ({robust.levels})" if robust.levels and "/" not in robust.label else ""


def _attacker(campaign: Campaign) -> str:
    """By the attack that ran, which for a white box without gradients is not the one that was asked for."""
    if not campaign.options.attack.searches:
        return "an attacker who only sends saved examples"
    if campaign.options.change:
        return f"a search {campaign.options.threat_model.phrase}"
    if campaign.options.attack.white_box and used_gradients(campaign.methods):
        ways = [way for method in campaign.methods if (way := method.partition(", ")[2])]
        return "an attacker who has the model's weights" + f" (gradients: {listed(ways)})" * bool(ways)
    space = campaign.space
    seen = (_SEEN.get(space.target_type) or _SEEN[space.kind]) if space else _SEEN["logits"]
    helpers = f" and has {plural(len(campaign.surrogates), 'other model')} to practise on" * bool(campaign.surrogates)
    return f"an attacker who sees only {seen}{helpers}"


def _advice(campaign: Campaign, verdict: CampaignVerdict) -> str:
    bar, how = (
        campaign.options.fail_under,
        "training on such changes" if campaign.options.change else "adversarial training",
    )
    harden = f"harden the model, as by {how}, and measure it again"
    if campaign.state == CampaignState.RUNNING:
        return "The campaign is still running, so wait for its end before you rely on these figures."
    if verdict.outcome == "inconclusive":
        first, passes = verdict.failed_checks[0], ", and cannot pass" * (bar is not None)
        return f"The result is inconclusive{passes}, since {first.problem}: {first.advice}."
    if verdict.outcome == "failed":
        below = [each.label for each in verdict.robust if each.is_below(bar or 0)]
        return f"That fails the required {percent(bar)} at {listed(below)}: {harden}."

    weakest = min(verdict.robust, key=lambda each: each.accuracy, default=None)
    if bar is None and weakest and weakest.accuracy < verdict.clean.accuracy / 2:
        step = f"if changes of {weakest.label} matter to you, {harden}"
    elif weakest is None:
        step = "name the largest change that the model must withstand, as a radius, to get its robust accuracy"
    elif verdict.still_falling:
        step = "raise the budget before you rely on it, since the attack was still gaining when it ended"
    elif not (campaign.options.attack.white_box or campaign.options.change or verdict.white_box):
        step = "if you have the weights, confirm it with the white-box strategy, which is a stronger attack"
    else:
        step = "keep these results, and compare the next model with them"
    if campaign.options.waive_slope and verdict.robust:
        step += ". The slope check was waived, so this says only what so many queries can do"
    return f"Next, {step}." if bar is None else f"That passes the required {percent(bar)}; next, {step}."


def _caveat(campaign: Campaign, verdict: CampaignVerdict) -> str:
    subject = "Robust accuracy is an upper bound" if verdict.robust else "These distances are upper bounds"
    caveat = (
        f"{subject}, found within a budget: more queries or a better attack may find smaller changes, "
        "and an image that was not fooled has not been shown to be robust."
    )
    if verdict.shortfall:
        return caveat
    if verdict.still_falling:
        radii = listed([each.label for each in verdict.robust if each.still_falling])
        return f"{caveat} {f'At {radii} it' if radii else 'The score'} was still falling when the budget ended."
    has_fallen = (
        any(each.standing < campaign.right for each in verdict.robust) if verdict.robust else verdict.median_change
    )
    if has_fallen:
        return f"{caveat} {'It' if verdict.robust else 'The score'} had stopped falling when the campaign ended."
    return caveat
