"""A campaign's images: state, history, pictures and a person's overrides."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from sqlalchemy import select

from redloop.api.parameters import OPERATOR, Paged, PathId, Search, TheStore, matching, named
from redloop.api.routes.campaigns import must_exist
from redloop.reports.examples import best_examples, originals
from redloop.reports.pictures import amplified_difference, png
from redloop.resources import campaigns
from redloop.schemas.campaigns import ImageRoundView, ImageView, Override
from redloop.schemas.fields import MAX_ID
from redloop.schemas.service import Page
from redloop.schemas.states import Phase
from redloop.store import Store, find
from redloop.store.tables import Image, ImageRound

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
    label: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
    search: Search = None,
    sort: Literal["position", "l2", "epsilon", "label", "name"] = "position",
    descending: bool = False,
) -> Page[ImageView]:
    """An image that is not fooled sorts as if its L2 were infinite."""
    must_exist(pager.store, campaign_id)
    query = matching(select(Image), campaign_id=campaign_id, phase=phase, label=label).where(named(Image.name, search))
    if fooled is not None:
        query = query.where(Image.l2.is_not(None) if fooled else Image.l2.is_(None))
    column: Any = getattr(Image, sort)
    query = query.order_by(column.desc().nulls_first() if descending else column.nulls_last(), Image.position)
    return pager.page(query, lambda row: ImageView.model_validate(row.Image))


@router.get("/{position}")
def get_image(campaign_id: PathId, position: Position, store: TheStore) -> ImageView:
    return ImageView.model_validate(_image(store, campaign_id, position))


@router.get("/{position}/history")
def image_history(campaign_id: PathId, position: Position, pager: Paged) -> Page[ImageRoundView]:
    """Oldest first."""
    _image(pager.store, campaign_id, position)
    query = select(ImageRound).filter_by(campaign_id=campaign_id, position=position).order_by(ImageRound.round)
    return pager.page(query, lambda row: ImageRoundView.model_validate(row.ImageRound))


@router.put("/{position}/override", dependencies=OPERATOR)
def override_image(campaign_id: PathId, position: Position, wanted: Override, store: TheStore) -> ImageView:
    """It applies to the very next query, which is crafted again if it is already waiting."""
    campaigns.override(store, campaign_id, position, wanted)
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
    (pixels,) = originals(store, campaign, [position])
    if kind != "original":
        (example,) = best_examples(store, campaign, [image])
        pixels = example if kind == "example" else amplified_difference(pixels, example)
    settled = kind == "original" or (best_round is not None and best_round == image.best_round)
    return Response(
        png(pixels), media_type="image/png", headers={"Cache-Control": "private, max-age=600"} if settled else {}
    )
