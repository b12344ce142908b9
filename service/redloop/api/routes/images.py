"""A campaign's images: state, history, pictures and a person's overrides."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from sqlalchemy import select

from redloop.api.parameters import OPERATOR, Actor, Paged, PathId, Search, TheStore, matching, named
from redloop.api.routes.campaigns import must_exist
from redloop.reports.pictures import amplified_difference, png
from redloop.resources import campaigns, views
from redloop.rounds.pixels import StoredPixels
from redloop.schemas.campaigns import ImageRoundView, ImageView, Override
from redloop.schemas.fields import MAX_ID
from redloop.schemas.service import Page
from redloop.store import Store, find
from redloop.store.tables import Image, ImageRound
from redloop_models.core.standing import Phase

router = APIRouter(prefix="/campaigns/{campaign_id}/images", tags=["images"])

Position = Annotated[int, Path(ge=0, le=MAX_ID, description="In the input's order, from 0")]


def _image(store: Store, campaign_id: int, position: int) -> Image:
    with store.read() as session:
        return find(session, Image, (campaign_id, position))


@router.get("")
def list_images(
    campaign_id: PathId,
    pager: Paged,
    phase: Phase | None = None,
    fooled: bool | None = None,
    substitute: bool | None = None,
    unconfirmed: bool | None = None,
    label: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
    search: Search = None,
    sort: Literal["position", "norm", "l2", "epsilon", "label", "name"] = "position",
    descending: bool = False,
) -> Page[ImageView]:
    """An image that is not fooled sorts as if its norm were infinite."""
    norm = must_exist(pager.store, campaign_id).options.norm
    query = matching(
        select(Image), campaign_id=campaign_id, phase=phase, label=label, fooled=fooled, substitute=substitute
    )
    query = query.where(named(Image.name, search))
    if unconfirmed is not None:
        query = query.where(Image.unconfirmed_norm.is_not(None) == unconfirmed)
    column: Any = Image.norm if sort == "l2" else getattr(Image, sort)
    query = query.order_by(column.desc().nulls_first() if descending else column.nulls_last(), Image.position)
    return pager.page(query, lambda row: views.image_view(row.Image, norm))


@router.get("/{position}")
def get_image(campaign_id: PathId, position: Position, store: TheStore) -> ImageView:
    return views.image_view(_image(store, campaign_id, position), must_exist(store, campaign_id).options.norm)


@router.get("/{position}/history")
def image_history(campaign_id: PathId, position: Position, pager: Paged) -> Page[ImageRoundView]:
    """The rounds that had a slot for it, oldest first."""
    _image(pager.store, campaign_id, position)
    query = select(ImageRound).filter_by(campaign_id=campaign_id, position=position).order_by(ImageRound.round)
    page, norm = pager.page(query, lambda row: row.ImageRound), must_exist(pager.store, campaign_id).options.norm
    with pager.store.read() as session:
        return Page(**dict(page) | {"items": views.image_rounds(session, page.items, norm)})


@router.put("/{position}/override", dependencies=OPERATOR)
def override_image(campaign_id: PathId, position: Position, wanted: Override, store: TheStore, by: Actor) -> ImageView:
    """It applies to the very next query, which is crafted again if it is already waiting."""
    campaigns.override(store, campaign_id, position, wanted, by=by)
    return get_image(campaign_id, position, store)


@router.get("/{position}/pictures/{kind}", response_class=Response, responses={200: {"content": {"image/png": {}}}})
def image_picture(
    campaign_id: PathId,
    position: Position,
    kind: Literal["original", "example", "difference"],
    store: TheStore,
    best_round: Annotated[int | None, Query(description="The image's own, to let the picture be cached")] = None,
) -> Response:
    """For looking at: a float campaign's example is rounded here, and may no longer fool the target."""
    campaign, image = must_exist(store, campaign_id), _image(store, campaign_id, position)
    stored = StoredPixels(store, campaign)
    pixels = stored.original(position)
    if kind != "original":
        example = next(stored.entries([image])).pixels
        pixels = example if kind == "example" else amplified_difference(pixels, example)
    settled = kind == "original" or (best_round is not None and best_round == image.best_round)
    return Response(
        png(pixels), media_type="image/png", headers={"Cache-Control": "private, max-age=600"} if settled else {}
    )
