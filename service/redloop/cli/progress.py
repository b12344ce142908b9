"""A campaign in the terminal: a line for each round, and a live one below them."""

from datetime import datetime
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from redloop.durations import format_duration
from redloop.figures import figure, percent
from redloop.schemas.campaigns import CampaignView, Cost
from redloop.schemas.comparisons import Comparison
from redloop.schemas.states import CampaignState, RoundState
from redloop.schemas.verdicts import CampaignVerdict, RobustAccuracy

GATE_FAILED = 3


class CampaignDisplay:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = Live(console=self._console, transient=True, refresh_per_second=4)
        self._last: CampaignView | None = None
        self._round_shown = 0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, campaign: CampaignView) -> CampaignView:
        say, last = self._console.print, self._last
        if last is None:
            verb = "Resuming" if campaign.asked else "Starting"
            say(
                f"{verb} campaign {campaign.id}, {campaign.name}: {campaign.images} images, {campaign.options.strategy}"
            )
        if (ended := campaign.rounds_spent - (campaign.round_state == RoundState.SENDING)) > self._round_shown:
            self._round_shown = ended
            say(_round_line(campaign, ended))
        for note in campaign.notes:
            if last is None or note not in last.notes:
                say(note)
        if last is not None and campaign.submitted_score != last.submitted_score:
            say(f"  submitted {campaign.submitted_score:.6f}", style="dim")
        trouble = campaign.problem if campaign.state == CampaignState.RUNNING else None
        if trouble and (last is None or trouble != last.problem):
            say(f"  {trouble}", style="yellow")
        self._live.update(Text(_activity(campaign), style="cyan"))
        self._last = campaign
        return campaign


def describe_cost(cost: Cost) -> str:
    wait = f"take at least {format_duration(cost.seconds)}" if cost.seconds >= 1 else "need no wait"
    quota = "" if cost.quota_left is None else f" The quota has {cost.quota_left:,} left."
    return f"It will ask at most {cost.pictures:,} images in {cost.requests:,} requests, which {wait}.{quota}"


def describe_age(measured_at: datetime, *, heard: bool) -> str:
    when = f"these figures were measured on {measured_at.astimezone():%Y-%m-%d %H:%M %Z}."
    return (
        f"The target still answers a few old pictures as it did; {when}"
        if heard
        else f"The target was not asked again: {when}"
    )


def print_verdict(verdict: CampaignVerdict) -> None:
    for title, each in [("clean", verdict.clean), *((f"at {each.label}", each) for each in verdict.robust)]:
        shown = f"{percent(each.accuracy)} (95% interval {percent(each.low)} to {percent(each.high)})"
        print(f"Accuracy {title}: {'inconclusive' if isinstance(each, RobustAccuracy) and each.rejected else shown}")
    for quality in verdict.detections.qualities if verdict.detections else ():
        bound = "" if quality.radius == 0 else "at most "
        print(f"mAP {quality.label}: {bound}{percent(quality.map)}, with a recall of {percent(quality.recall)}")
    if verdict.detections and verdict.detections.remark:
        print(verdict.detections.remark)
    if estimate := verdict.slope_estimate:
        print(f"White-box distance, estimated from the slope: {figure(estimate.norm)} ({estimate.levels})")
    print(*verdict.sentences, sep="\n")
    for check in verdict.failed_checks:
        print(f"Failed check {check.name}: {check.sentence}".replace("waive the slope check", "add --waive-slope"))
    print(verdict.caveat, *([verdict.white_box.remark] if verdict.white_box else []), sep="\n")


def exit_status(campaign: CampaignView) -> int:
    """1 where it did not finish, or where a gate's result is inconclusive."""
    if campaign.state != CampaignState.FINISHED or campaign.verdict is None:
        return 1
    if campaign.options.fail_under is None or campaign.verdict.passed:
        return 0
    return GATE_FAILED if campaign.verdict.outcome == "failed" else 1


def print_comparison(comparison: Comparison) -> None:
    for test in comparison.tests:
        print(f"{test.title}: {test.old} -> {test.new}, {test.worse} images worse and {test.better} better")
    print(comparison.sentence, *comparison.notes, sep="\n")


def _round_line(campaign: CampaignView, number: int) -> str:
    score = "   -    " if campaign.score is None else f"{campaign.score:.6f}"
    width = len(str(campaign.images))
    parts = [
        f"round {number:>{len(str(campaign.rounds))}}/{campaign.rounds}",
        f"score {score}",
        f"fooled {campaign.fooled:>{width}}/{campaign.images}",
        *(f"{phase} {count:>{width}}" for phase, count in campaign.phases.items()),
    ]
    if campaign.unconfirmed:
        parts.append(f"unconfirmed {campaign.unconfirmed}")
    if campaign.next_query_in:
        parts.append(f"next query in {format_duration(campaign.next_query_in)}")
    return "  ".join(parts)


def _activity(campaign: CampaignView) -> str:
    if campaign.round_state == RoundState.SENDING:
        return f"round {campaign.rounds_spent}: {campaign.asked:,} asked, {campaign.answered:,} answered"
    if campaign.next_query_in is None:
        return (
            f"last submission in {format_duration(campaign.next_submission_in)}" if campaign.next_submission_in else ""
        )
    doing = "ready" if campaign.round_state == RoundState.READY else f"crafting {campaign.progress or 0:.0%}"
    return f"round {campaign.rounds_spent + 1}: {doing}, gate opens in {format_duration(campaign.next_query_in)}"
