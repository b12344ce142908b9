"""How one image of a campaign went, round by round."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Row, and_, func, select
from sqlalchemy.orm import Session

from redloop.reports.charts import linear_axis, series_of, spread
from redloop.schemas.charts import Chart
from redloop.store.tables import ImageRound, ObservationRow

_MOST_POINTS = 400


def image_charts(session: Session, campaign_id: int, position: int) -> list[Chart]:
    same_slot = and_(
        *(getattr(ObservationRow, key) == getattr(ImageRound, key) for key in ("campaign_id", "position", "round"))
    )
    margin = select(func.max(ObservationRow.margin)).where(same_slot).scalar_subquery().label("margin")
    own = select(ImageRound.round, ImageRound.best_norm, ImageRound.epsilon, ImageRound.kappa, margin)
    own = own.where(ImageRound.campaign_id == campaign_id, ImageRound.position == position).order_by(ImageRound.round)
    rounds = spread(session.execute(own).all(), _MOST_POINTS)
    return [
        _by_round(rounds, "Margin", "The round's largest; above 0 when the target is fooled", {"margin": "margin"}),
        _by_round(
            rounds,
            "Epsilon",
            "The largest change to try, and the smallest found",
            {"best_norm": "smallest found", "epsilon": "epsilon"},
        ),
        _by_round(rounds, "Kappa", "The margin asked of the surrogates", {"kappa": "kappa"}),
    ]


def _by_round(rounds: Sequence[Row[*tuple[Any, ...]]], subject: str, about: str, names: Mapping[str, str]) -> Chart:
    lines = [
        (name, [(row.round, value) for row in rounds if (value := getattr(row, column)) is not None])
        for column, name in names.items()
    ]
    values = [0, *(value for _, points in lines for _, value in points)]
    return Chart(
        name=subject.lower(),
        title=f"{subject} by round",
        about=about,
        nothing="No values so far.",
        x=linear_axis("Round", rounds[-1].round if rounds else 1, "count"),
        y=linear_axis(subject, max(values), least=min(values)),
        series=series_of(lines),
    )
