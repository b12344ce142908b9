"""Charts, and two campaigns side by side."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from redloop.api.parameters import FilterId, PathId, TheStore
from redloop.reports import charts
from redloop.reports.comparison import compare
from redloop.reports.report import comparison_html
from redloop.reports.results import Results
from redloop.schemas.charts import Chart
from redloop.schemas.comparisons import Comparison
from redloop.store import Store, find
from redloop.store.tables import Campaign, Job

router = APIRouter()


@router.get("/campaigns/{campaign_id}/charts", tags=["campaigns"])
def campaign_charts(campaign_id: PathId, store: TheStore, versus: FilterId = None) -> list[Chart]:
    """The robustness curve and the score by round, with those of `versus`; or, without it, the phases too."""
    with store.snapshot() as session:
        return charts.campaign_charts(session, [campaign_id, *filter(None, [versus])])


@router.get("/jobs/{job_id}/charts", tags=["jobs"])
def job_charts(job_id: PathId, store: TheStore) -> list[Chart]:
    """The destruction rates of a survival job, or the ROC of a watermark job. Other jobs have none."""
    with store.read() as session:
        job = find(session, Job, job_id)
        return charts.job_charts(job.kind, job.result or {})


@router.get("/campaigns/{campaign_id}/compare/{new_id}", tags=["campaigns"])
def compare_campaigns(
    campaign_id: PathId, new_id: PathId, store: TheStore, different_attacks: bool = False
) -> Comparison:
    """Whether the second campaign's model is worse than the first's. 409 if the two cannot be compared."""
    old, new = _both(store, campaign_id, new_id)
    return compare(old.manifest, new.manifest, different_attacks=different_attacks)


@router.get(
    "/campaigns/{campaign_id}/compare/{new_id}/page",
    tags=["campaigns"],
    response_class=Response,
    responses={200: {"content": {"text/html": {}}}},
)
def comparison_page(
    campaign_id: PathId, new_id: PathId, store: TheStore, different_attacks: bool = False
) -> HTMLResponse:
    old, new = _both(store, campaign_id, new_id)
    page = comparison_html(compare(old.manifest, new.manifest, different_attacks=different_attacks), old, new)
    return HTMLResponse(page, headers={"Content-Disposition": 'attachment; filename="comparison.html"'})


def _both(store: Store, *ids: int) -> list[Results]:
    with store.read() as session:
        datasets = {find(session, Campaign, each).dataset.digest for each in ids}
    return [Results(store, each, by_content=len(datasets) > 1) for each in ids]
