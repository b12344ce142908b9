"""A typed client for a redloop server. It imports neither torch nor the database."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from redloop.errors import RedloopError, one_line
from redloop.schemas.campaigns import (
    CallView,
    CampaignBrief,
    CampaignChange,
    CampaignView,
    Cost,
    CurvePoint,
    ImageRoundView,
    ImageView,
    NewCampaign,
    Override,
    RoundView,
)
from redloop.schemas.checks import CheckView
from redloop.schemas.comparisons import Comparison
from redloop.schemas.evaluations import Dag, Survival, SurvivalCampaign, SurvivalPhotos, SweepCost, SweepOptions
from redloop.schemas.forensics import AttributionTraining, FileView, Scoring, VerdictView, WatermarkTraining
from redloop.schemas.inputs import DatasetView, SurrogateView
from redloop.schemas.jobs import NewJob
from redloop.schemas.service import ErrorBody, IssuedToken, JobDetail, JobView, Page, TokenView, WorkerView
from redloop.schemas.states import CampaignState, Role
from redloop.schemas.storage import Pruned, StorageView
from redloop.schemas.targets import NewTarget, TargetChange, TargetView

__all__ = [
    "AttributionTraining",
    "CampaignChange",
    "Client",
    "Dag",
    "NewCampaign",
    "NewTarget",
    "Override",
    "Scoring",
    "ServerError",
    "Survival",
    "SurvivalCampaign",
    "SurvivalPhotos",
    "SweepOptions",
    "TargetChange",
    "WatermarkTraining",
]

View = TypeVar("View", bound=BaseModel)
Input = TypeVar("Input", DatasetView, SurrogateView)
Filter = str | int | bool | None


class ServerError(RedloopError):
    """`status` is 0 if the server could not be reached."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Client:
    """Lists are iterators that fetch their pages as needed, and take the API's filters as keywords."""

    def __init__(self, url: str, token: str, *, timeout: float = 120) -> None:
        base, headers = f"{url.rstrip('/')}/api/v1", {"Authorization": f"Bearer {token.strip()}"}
        self._url, self._http = url, httpx.Client(base_url=base, headers=headers, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upload_dataset(self, path: Path | str, **reading: Filter) -> DatasetView:
        """A file or folder, with the options of `UploadReading`. Waits until a worker has read it."""
        uploaded = self._upload(DatasetView, "datasets", Path(path), **reading)
        return self._read(uploaded, self.dataset)

    def dataset(self, dataset_id: int) -> DatasetView:
        return self._one(DatasetView, "GET", f"datasets/{dataset_id}")

    def datasets(self, **filters: Filter) -> Iterator[DatasetView]:
        return self._all(DatasetView, "datasets", filters)

    def delete_dataset(self, dataset_id: int) -> None:
        self._send("DELETE", f"datasets/{dataset_id}")

    def add_surrogate(self, name_or_file: Path | str) -> SurrogateView:
        """Waits until a worker has loaded it."""
        if not (path := Path(name_or_file)).is_file():
            added = self._one(SurrogateView, "POST", "surrogates", json={"name": str(name_or_file)})
        else:
            added = self._upload(SurrogateView, "surrogate-files", path)
        return self._read(added, self.surrogate)

    def surrogate(self, surrogate_id: int) -> SurrogateView:
        return self._one(SurrogateView, "GET", f"surrogates/{surrogate_id}")

    def surrogates(self, **filters: Filter) -> Iterator[SurrogateView]:
        return self._all(SurrogateView, "surrogates", filters)

    def delete_surrogate(self, surrogate_id: int) -> None:
        self._send("DELETE", f"surrogates/{surrogate_id}")

    def create_target(self, new: NewTarget) -> TargetView:
        return self._one(TargetView, "POST", "targets", json=_with_key(new))

    def change_target(self, target_id: int, change: TargetChange) -> TargetView:
        return self._one(TargetView, "PATCH", f"targets/{target_id}", json=_with_key(change))

    def reopen_target(self, target_id: int) -> TargetView:
        return self._one(TargetView, "POST", f"targets/{target_id}/reopen")

    def check_target(self, target_id: int, dataset_id: int, threshold: str | None = None) -> CheckView:
        """Spends one query, or up to five quick ones."""
        return self._one(
            CheckView, "POST", f"targets/{target_id}/check", json={"dataset_id": dataset_id, "threshold": threshold}
        )

    def target(self, target_id: int) -> TargetView:
        return self._one(TargetView, "GET", f"targets/{target_id}")

    def targets(self, **filters: Filter) -> Iterator[TargetView]:
        return self._all(TargetView, "targets", filters)

    def delete_target(self, target_id: int) -> None:
        self._send("DELETE", f"targets/{target_id}")

    def create_campaign(self, new: NewCampaign) -> CampaignView:
        webhook = new.webhook and new.webhook.get_secret_value()
        return self._one(CampaignView, "POST", "campaigns", json=new.model_dump(mode="json") | {"webhook": webhook})

    def cost(self, new: NewCampaign) -> Cost:
        """What such a campaign would spend at most. Nothing is started."""
        return self._one(Cost, "POST", "campaigns/cost", json=new.model_dump(mode="json", exclude={"webhook"}))

    def change_campaign(self, campaign_id: int, change: CampaignChange) -> CampaignView:
        given = change.model_dump(mode="json", exclude_unset=True)
        return self._one(CampaignView, "PATCH", f"campaigns/{campaign_id}", json=given)

    def replay(
        self, campaign_id: int, target_id: int, *, name: str | None = None, budget: int | None = None
    ) -> CampaignView:
        """Start a campaign that sends this one's examples to a target."""
        wanted = {"target_id": target_id, "name": name, "budget": budget}
        return self._one(CampaignView, "POST", f"campaigns/{campaign_id}/replay", json=wanted)

    def compare(self, old_id: int, new_id: int, *, different_attacks: bool = False) -> Comparison:
        """Whether the new campaign's model is worse than the old one's."""
        path = f"campaigns/{old_id}/compare/{new_id}"
        return self._one(Comparison, "GET", path, params={"different_attacks": different_attacks})

    def comparison_page(self, old_id: int, new_id: int, *, different_attacks: bool = False) -> bytes:
        path = f"campaigns/{old_id}/compare/{new_id}/page"
        return self._send("GET", path, params={"different_attacks": different_attacks}).content

    def campaign(self, campaign_id: int) -> CampaignView:
        return self._one(CampaignView, "GET", f"campaigns/{campaign_id}")

    def campaigns(self, **filters: Filter) -> Iterator[CampaignBrief]:
        return self._all(CampaignBrief, "campaigns", filters)

    def watch(self, campaign_id: int, *, every: float = 0.5) -> Iterator[CampaignView]:
        """The campaign again and again, ending with the first sight of it stopped."""
        while (campaign := self.campaign(campaign_id)).state == CampaignState.RUNNING:
            yield campaign
            time.sleep(every)
        yield campaign

    def wait(self, campaign_id: int) -> CampaignView:
        return next(each for each in self.watch(campaign_id) if each.state != CampaignState.RUNNING)

    def pause(self, campaign_id: int) -> CampaignView:
        return self._one(CampaignView, "POST", f"campaigns/{campaign_id}/pause")

    def resume(self, campaign_id: int, *, trust_labels: bool = False) -> CampaignView:
        return self._one(CampaignView, "POST", f"campaigns/{campaign_id}/resume", params={"trust_labels": trust_labels})

    def cancel(self, campaign_id: int) -> CampaignView:
        return self._one(CampaignView, "POST", f"campaigns/{campaign_id}/cancel")

    def extend(self, campaign_id: int, rounds: int | None = None, *, budget: int | None = None) -> CampaignView:
        """Give the new total, of rounds or of images to ask."""
        return self._one(
            CampaignView, "POST", f"campaigns/{campaign_id}/extend", json={"rounds": rounds, "budget": budget}
        )

    def delete_campaign(self, campaign_id: int) -> None:
        self._send("DELETE", f"campaigns/{campaign_id}")

    def rounds(self, campaign_id: int, **filters: Filter) -> Iterator[RoundView]:
        return self._all(RoundView, f"campaigns/{campaign_id}/rounds", filters)

    def submissions(self, campaign_id: int) -> Iterator[CallView]:
        return self._all(CallView, f"campaigns/{campaign_id}/submissions", {})

    def curve(self, campaign_id: int) -> list[CurvePoint]:
        return TypeAdapter(list[CurvePoint]).validate_json(self._send("GET", f"campaigns/{campaign_id}/curve").content)

    def export(self, campaign_id: int, name: str) -> bytes:
        return self._send("GET", f"campaigns/{campaign_id}/exports/{name}").content

    def sweep_cost(self, campaign_id: int, options: SweepOptions | None = None) -> SweepCost:
        """What a `SurvivalCampaign` job would spend."""
        return self._one(SweepCost, "GET", f"campaigns/{campaign_id}/sweep-cost", params=dict(options or {}))

    def images(self, campaign_id: int, **filters: Filter) -> Iterator[ImageView]:
        return self._all(ImageView, f"campaigns/{campaign_id}/images", filters)

    def image_history(self, campaign_id: int, position: int) -> Iterator[ImageRoundView]:
        return self._all(ImageRoundView, f"campaigns/{campaign_id}/images/{position}/history", {})

    def override(self, campaign_id: int, position: int, wanted: Override) -> ImageView:
        path = f"campaigns/{campaign_id}/images/{position}/override"
        return self._one(ImageView, "PUT", path, json=wanted.model_dump(mode="json"))

    def upload_file(self, path: Path | str) -> FileView:
        """For a job. A folder is zipped first."""
        return self._upload(FileView, "files", Path(path))

    def files(self, **filters: Filter) -> Iterator[FileView]:
        return self._all(FileView, "files", filters)

    def download(self, file_id: int) -> bytes:
        return self._send("GET", f"files/{file_id}/content").content

    def submit_file(self, file_id: int, target_id: int) -> CallView:
        return self._one(CallView, "POST", f"files/{file_id}/submit", json={"target_id": target_id})

    def delete_file(self, file_id: int) -> None:
        self._send("DELETE", f"files/{file_id}")

    def start_job(self, request: NewJob) -> JobDetail:
        return self._one(JobDetail, "POST", "jobs", json=request.model_dump(mode="json"))

    def wait_for_job(self, job_id: int) -> JobDetail:
        while (job := self.job(job_id)).finished_at is None:
            time.sleep(0.5)
        return job

    def verdicts(self, job_id: int, **filters: Filter) -> Iterator[VerdictView]:
        return self._all(VerdictView, f"jobs/{job_id}/verdicts", filters)

    def delete_job(self, job_id: int) -> None:
        self._send("DELETE", f"jobs/{job_id}")

    def jobs(self, **filters: Filter) -> Iterator[JobView]:
        return self._all(JobView, "jobs", filters)

    def job(self, job_id: int) -> JobDetail:
        return self._one(JobDetail, "GET", f"jobs/{job_id}")

    def cancel_job(self, job_id: int) -> JobDetail:
        return self._one(JobDetail, "POST", f"jobs/{job_id}/cancel")

    def workers(self, **filters: Filter) -> Iterator[WorkerView]:
        return self._all(WorkerView, "workers", filters)

    def calls(self, **filters: Filter) -> Iterator[CallView]:
        return self._all(CallView, "calls", filters)

    def reply(self, call_id: int) -> bytes:
        return self._send("GET", f"calls/{call_id}/reply").content

    def storage(self) -> StorageView:
        return self._one(StorageView, "GET", "storage")

    def prune_replies(self) -> Pruned:
        """Removes the raw replies of deleted campaigns and targets."""
        return self._one(Pruned, "POST", "storage/prune", timeout=None)

    def create_token(self, name: str, role: Role | str) -> IssuedToken:
        return self._one(IssuedToken, "POST", "tokens", json={"name": name, "role": role})

    def tokens(self, **filters: Filter) -> Iterator[TokenView]:
        return self._all(TokenView, "tokens", filters)

    def revoke_token(self, token_id: int) -> None:
        self._send("DELETE", f"tokens/{token_id}")

    def _upload(self, view: type[View], route: str, path: Path, **query: Filter) -> View:
        with tempfile.TemporaryDirectory() as scratch:
            if path.is_dir():
                path = Path(shutil.make_archive(str(Path(scratch, path.resolve().name)), "zip", path))
            with path.open("rb") as file:
                return self._one(view, "POST", route, params=_given(query | {"name": path.name}), content=file)

    def _read(self, given: Input, fetch: Callable[[int], Input]) -> Input:
        while given.state == "reading":
            time.sleep(0.2)
            given = fetch(given.id)
        if given.state == "failed":
            raise ServerError(422, "bad_input", given.problem or "it could not be read")
        return given

    def _all(self, view: type[View], path: str, filters: dict[str, Filter]) -> Iterator[View]:
        offset, seen = 0, set()
        while True:
            page = Page[dict[str, Any]].model_validate_json(
                self._send("GET", path, params=_given(filters) | {"limit": 500, "offset": offset}).content
            )
            # New rows push old ones onto the next page.
            yield from (view.model_validate(item) for item in page.items if item.get("id") not in seen)
            seen |= {item["id"] for item in page.items if "id" in item}
            if (offset := offset + page.limit) >= page.total:
                return

    def _one(self, view: type[View], method: str, path: str, **request: Any) -> View:
        return view.model_validate_json(self._send(method, path, **request).content)

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **request)
        except httpx.HTTPError as error:
            cause = type(error).__name__  # not its text, which can quote the token
            raise ServerError(0, "unreachable", f"no answer from the server at {self._url} ({cause})") from None
        if response.is_success:
            return response
        try:
            problem = ErrorBody.model_validate_json(response.content).error
        except ValidationError:
            raise ServerError(response.status_code, "unexpected", one_line(response.text, 200)) from None
        raise ServerError(response.status_code, problem.code, problem.message)


def _given(values: dict[str, Filter]) -> dict[str, Filter]:
    return {name: value for name, value in values.items() if value is not None}


def _with_key(target: NewTarget | TargetChange) -> dict[str, Any]:
    return target.model_dump(mode="json") | {"key": target.key.get_secret_value() if target.key else None}
