"""A campaign in the terminal: a line for each round, and a live one below them."""

from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from redloop.durations import format_duration
from redloop.schemas.campaigns import CampaignView
from redloop.schemas.states import CampaignState, RoundState


class Progress:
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
            verb = "Resuming" if campaign.queries else "Starting"
            say(
                f"{verb} campaign {campaign.id}, {campaign.name}: {campaign.images} images, {campaign.options.strategy}"
            )
        for note in campaign.notes[len(last.notes) if last else 0 :]:
            say(note)
        if campaign.queries > self._round_shown and campaign.round_state != RoundState.SENDING:
            self._round_shown = campaign.queries
            say(_round_line(campaign))
        if last is not None and campaign.submitted_score != last.submitted_score:
            say(f"  submitted {campaign.submitted_score:.6f}", style="dim")
        trouble = campaign.problem if campaign.state == CampaignState.RUNNING else None
        if trouble and (last is None or trouble != last.problem):
            say(f"  {trouble}", style="yellow")
        self._live.update(Text(_activity(campaign), style="cyan"))
        self._last = campaign
        return campaign


def _round_line(campaign: CampaignView) -> str:
    score = "   -    " if campaign.score is None else f"{campaign.score:.6f}"
    width = len(str(campaign.images))
    parts = [
        f"round {campaign.queries:>{len(str(campaign.rounds))}}/{campaign.rounds}",
        f"score {score}",
        f"fooled {campaign.fooled:>{width}}/{campaign.images}",
        *(f"{phase} {count:>{width}}" for phase, count in campaign.phases.items()),
    ]
    if campaign.next_query_in is not None:
        parts.append(f"next query in {format_duration(campaign.next_query_in)}")
    return "  ".join(parts)


def _activity(campaign: CampaignView) -> str:
    if campaign.round_state == RoundState.SENDING:
        return f"round {campaign.queries}: waiting for the reply"
    if campaign.next_query_in is None:
        return (
            f"last submission in {format_duration(campaign.next_submission_in)}" if campaign.next_submission_in else ""
        )
    doing = "ready" if campaign.round_state == RoundState.READY else f"crafting {campaign.progress or 0:.0%}"
    return f"round {campaign.queries + 1}: {doing}, gate opens in {format_duration(campaign.next_query_in)}"
