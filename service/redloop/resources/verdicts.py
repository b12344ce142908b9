"""A campaign's verdict, in the words that the report, the terminal, the dashboard and the webhook all use."""

from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session

from redloop.errors import BadInput
from redloop.figures import figure, listed, percent, plural
from redloop.resources import accuracy
from redloop.resources.floors import white_box_floor
from redloop.schemas.campaigns import CampaignOptions
from redloop.schemas.fields import explain
from redloop.schemas.states import CampaignState
from redloop.schemas.verdicts import CampaignVerdict, RobustAccuracy
from redloop.store import Store, events, find
from redloop.store.tables import Campaign

_SEEN = {
    "logits": "the target's scores",
    "probabilities": "the target's scores",
    "tags": "the target's scores",
    "top-k": "the target's highest scores",
    "labels": "the target's label",
}


def verdict_of(session: Session, campaign: Campaign) -> CampaignVerdict | None:
    if campaign.score is None:
        return None
    robust, bar = accuracy.robust_accuracies(session, campaign), campaign.options.fail_under
    floor, floors = white_box_floor(session, campaign)
    for each in robust:
        each.floor = floors.get(each.radius)
    shortfall = accuracy.shortfall(session, campaign)
    passed = None if bar is None else shortfall is None and not _below(robust, bar)
    falling = max((each.still_falling for each in robust), key=bool, default=None)
    verdict = CampaignVerdict(
        sentences=("", ""),
        caveat="",
        tone="warn" if shortfall else "plain" if passed is None else "good" if passed else "bad",
        shortfall=shortfall,
        passed=passed,
        clean=accuracy.accuracy_of(campaign.right, campaign.images),
        robust=robust,
        median_change=accuracy.median_change(session, campaign),
        still_falling=falling if robust else accuracy.score_was_falling(session, campaign),
        white_box=floor,
    )
    verdict.sentences = _finding(campaign, verdict), _advice(campaign, verdict)
    verdict.caveat = _caveat(campaign, verdict)
    return verdict


def change_question(store: Store, campaign_id: int, wanted: dict[str, Any], *, by: str) -> None:
    """Set the radii or the gate. The radii so far are remembered, since the budget so far was spent on them."""
    with store.write() as session:
        campaign = find(session, Campaign, campaign_id, lock=True)
        try:
            options = CampaignOptions.model_validate(dict(campaign.options) | wanted)
        except ValidationError as error:
            raise BadInput(explain(error.errors())) from error
        if options == campaign.options:
            return
        if options.radii != campaign.options.radii:
            campaign.earlier_radii = [*(campaign.earlier_radii or []), [campaign.answered, campaign.options.radii]]
            campaign.exhausted &= campaign.options.strategy == "replay"
        campaign.options = options
        text = f"Changed the radii or the gate: {campaign.name}"
        events.record(session, by, text, campaign_id=campaign.id, target_id=campaign.target_id)


def _below(robust: list[RobustAccuracy], bar: float) -> list[RobustAccuracy]:
    return [each for each in robust if each.is_below(bar)]


def _finding(campaign: Campaign, verdict: CampaignVerdict) -> str:
    norm, images = campaign.options.distance.title, plural(campaign.images, "image")
    spent = f"{_attacker(campaign)}, in {plural(campaign.queries, 'query', 'queries')}"
    if campaign.asked != campaign.queries:
        spent += f" ({plural(campaign.asked, 'picture')})"
    clean = f"{percent(verdict.clean.accuracy)} on {images} when clean"
    if not (campaign.dataset.labelled and campaign.options.criterion.uses_labels):
        clean += " (its own answers stand for the labels)"
    so_far = "" if campaign.state == CampaignState.FINISHED else " so far"
    if verdict.robust:
        shares = listed([f"{percent(each.accuracy)} at {each.label}{_in_levels(each)}" for each in verdict.robust])
        return f"Against {spent}, the model's accuracy was {clean}, and{so_far} at most {shares} in {norm}."
    if verdict.median_change is None:
        return f"Against {spent}, the model's accuracy was {clean}, and no change that fools it was found{so_far}."
    changed, change = plural(campaign.fooled - campaign.already_wrong, "image"), verdict.median_change
    return (
        f"Against {spent}, the model's accuracy was {clean}, and changes fooled it on {changed}{so_far}, "
        f"with a median size of {figure(change.norm)} in {norm} ({change.levels})."
    )


def _in_levels(robust: RobustAccuracy) -> str:
    return f" ({robust.levels})" if robust.levels and "/" not in robust.label else ""


def _attacker(campaign: Campaign) -> str:
    if campaign.options.strategy == "replay":
        return "an attacker who only sends saved examples"
    if campaign.options.strategy == "white-box":
        return "an attacker who has the model's weights"
    seen = _SEEN[campaign.space.kind if campaign.space else "logits"]
    helpers = f" and has {plural(len(campaign.surrogates), 'other model')} to practise on" * bool(campaign.surrogates)
    return f"an attacker who sees only {seen}{helpers}"


def _advice(campaign: Campaign, verdict: CampaignVerdict) -> str:
    bar, harden = campaign.options.fail_under, "harden the model, as by adversarial training, and measure it again"
    if campaign.state == CampaignState.RUNNING:
        return "The campaign is still running, so wait for its end before you rely on these figures."
    if verdict.shortfall:
        mend = {CampaignState.FINISHED: "give it more budget, or start another", CampaignState.PAUSED: "resume it"}
        passes = ", and cannot pass" * (bar is not None)
        return (
            f"This is no measurement{passes}, since {verdict.shortfall}: {mend.get(campaign.state, 'start another')}."
        )
    if bar is not None and (below := _below(verdict.robust, bar)):
        return f"That fails the required {percent(bar)} at {listed([each.label for each in below])}: {harden}."

    weakest = min(verdict.robust, key=lambda each: each.accuracy, default=None)
    if bar is None and weakest and weakest.accuracy < verdict.clean.accuracy / 2:
        step = f"if changes of {weakest.label} matter to you, {harden}"
    elif campaign.options.strategy == "replay":
        step = "run a full campaign to measure this model, since saved examples alone are a weak attack"
    elif weakest is None:
        step = "name the largest change that the model must withstand, as a radius, to get its robust accuracy"
    elif verdict.still_falling:
        step = "raise the budget before you rely on it, since the attack was still gaining when it ended"
    elif campaign.options.strategy != "white-box" and verdict.white_box is None:
        step = "if you have the weights, confirm it with the white-box strategy, which is a stronger attack"
    else:
        step = "keep these results, and compare the next model with them"
    return f"Next, {step}." if bar is None else f"That passes the required {percent(bar)}; next, {step}."


def _caveat(campaign: Campaign, verdict: CampaignVerdict) -> str:
    subject = "Robust accuracy is an upper bound" if verdict.robust else "These distances are upper bounds"
    caveat = (
        f"{subject}, found within a budget: more queries or a better attack may find smaller changes, "
        "and an image that was not fooled has not been shown to be robust."
    )
    if verdict.shortfall or campaign.options.strategy == "replay":
        return caveat
    if not verdict.still_falling:
        return f"{caveat} {'It' if verdict.robust else 'The score'} had stopped falling when the campaign ended."
    if not verdict.robust:
        return f"{caveat} The score was still falling when the budget ended."
    radii = listed([each.label for each in verdict.robust if each.still_falling])
    return f"{caveat} At {radii} it was still falling when the budget ended."
