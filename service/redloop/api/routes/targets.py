"""Targets. Only an admin says where the service may call."""

from fastapi import APIRouter
from sqlalchemy import select

from redloop.api.parameters import ADMIN, OPERATOR, Paged, PathId, Search, TheStore, named
from redloop.errors import BadInput
from redloop.protocols.curl import read_curl
from redloop.resources import checks as check
from redloop.resources import targets as registry
from redloop.schemas.checks import CheckRequest, CheckView
from redloop.schemas.service import Page
from redloop.schemas.targets import CurlLine, CurlSettings, NewTarget, TargetChange, TargetView
from redloop.store import find
from redloop.store.tables import Target

router = APIRouter(prefix="/targets", tags=["targets"])


@router.get("")
def list_targets(pager: Paged, search: Search = None) -> Page[TargetView]:
    query = select(Target).where(~Target.transient, named(Target.name, search)).order_by(Target.id.desc())
    return pager.page(query, lambda row: TargetView.model_validate(row.Target))


@router.post("", status_code=201, dependencies=ADMIN)
def create_target(new: NewTarget, store: TheStore) -> TargetView:
    return TargetView.model_validate(registry.register(store, new))


@router.post("/from-curl", dependencies=ADMIN)
def settings_from_curl(line: CurlLine) -> CurlSettings:
    """The settings that a curl line stands for, to fill in a form. It stores nothing, and reads no file."""
    try:
        reading = read_curl(line.curl)
    except ValueError as error:
        raise BadInput(f"curl: {error}") from error
    return CurlSettings(settings=reading.settings | ({"key": reading.key} if reading.key else {}), notes=reading.notes)


@router.get("/{target_id}")
def get_target(target_id: PathId, store: TheStore) -> TargetView:
    with store.read() as session:
        return TargetView.model_validate(find(session, Target, target_id))


@router.patch("/{target_id}", dependencies=ADMIN)
def change_target(target_id: PathId, change: TargetChange, store: TheStore) -> TargetView:
    return TargetView.model_validate(registry.change(store, target_id, change))


@router.delete("/{target_id}", status_code=204, dependencies=ADMIN)
def delete_target(target_id: PathId, store: TheStore) -> None:
    registry.delete(store, target_id)


@router.post("/{target_id}/check", dependencies=OPERATOR)
def check_target(target_id: PathId, wanted: CheckRequest, store: TheStore) -> CheckView:
    """Spend one query on a data set's clean images, and explain the reply. 409 while the cooldown runs."""
    registry.refuse_transient(store, target_id)
    return check.check_target(store, target_id, wanted.dataset_id)
