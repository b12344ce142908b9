"""Targets. Only an admin says where the service may call."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from sqlalchemy import select

from redloop.api.parameters import ADMIN, OPERATOR, Actor, Paged, PathId, Search, TheStore, named
from redloop.errors import BadInput
from redloop.protocols.curl import read_curl
from redloop.resources import checks as check
from redloop.resources import targets as registry
from redloop.schemas.checks import CheckRequest, CheckView
from redloop.schemas.service import Page
from redloop.schemas.states import Role
from redloop.schemas.targets import CurlLine, CurlSettings, NewTarget, TargetChange, TargetView
from redloop.store.tables import Target

router = APIRouter(prefix="/targets", tags=["targets"])


async def _is_admin(request: Request) -> bool:
    return request.state.token.role.includes(Role.ADMIN)


IsAdmin = Annotated[bool, Depends(_is_admin)]


@router.get("")
def list_targets(pager: Paged, is_admin: IsAdmin, search: Search = None) -> Page[TargetView]:
    query = select(Target.id).where(~Target.transient, named(Target.name, search)).order_by(Target.id.desc())
    return pager.page(query, lambda row: registry.view(pager.store, row.id, for_admin=is_admin))


@router.post("", status_code=201, dependencies=ADMIN)
def create_target(new: NewTarget, store: TheStore, by: Actor) -> TargetView:
    return registry.view(store, registry.register(store, new, by=by).id, for_admin=True)


@router.post("/from-curl", dependencies=ADMIN)
def settings_from_curl(line: CurlLine) -> CurlSettings:
    """The settings that a curl line stands for, to fill in a form. It stores nothing, and reads no file."""
    try:
        reading = read_curl(line.curl)
    except ValueError as error:
        raise BadInput(f"curl: {error}") from error
    return CurlSettings(settings=reading.settings | ({"key": reading.key} if reading.key else {}), notes=reading.notes)


@router.get("/{target_id}")
def get_target(target_id: PathId, store: TheStore, is_admin: IsAdmin) -> TargetView:
    return registry.view(store, target_id, for_admin=is_admin)


@router.patch("/{target_id}", dependencies=ADMIN)
def change_target(target_id: PathId, change: TargetChange, store: TheStore, by: Actor) -> TargetView:
    registry.refuse_transient(store, target_id)
    registry.change(store, target_id, change, by=by)
    return registry.view(store, target_id, for_admin=True)


@router.post("/{target_id}/reopen", dependencies=ADMIN)
def reopen_target(target_id: PathId, store: TheStore, by: Actor) -> TargetView:
    """Let the wait in hand go by the settings as they are now. A plausible Retry-After still holds."""
    registry.reopen(store, target_id, by=by)
    return registry.view(store, target_id, for_admin=True)


@router.delete("/{target_id}", status_code=204, dependencies=ADMIN)
def delete_target(target_id: PathId, store: TheStore, by: Actor) -> None:
    registry.delete(store, target_id, by=by)


@router.post("/{target_id}/check", dependencies=OPERATOR)
def check_target(target_id: PathId, wanted: CheckRequest, store: TheStore, by: Actor) -> CheckView:
    """Spend one query on clean images, or up to 5 quick ones, and explain the reply. 409 while the gate is shut."""
    registry.refuse_transient(store, target_id)
    return check.check_target(store, target_id, wanted.dataset_id, threshold=wanted.threshold, by=by)
