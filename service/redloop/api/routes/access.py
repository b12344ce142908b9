"""Tokens, and signing in from a browser."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from redloop.api.guard import COOKIE
from redloop.api.parameters import ADMIN, Actor, Paged, PathId, TheStore, matching
from redloop.resources import tokens
from redloop.schemas.service import IssuedToken, NewToken, Page, TokenView
from redloop.schemas.states import Role
from redloop.store.tables import Token

router = APIRouter(tags=["access"])


@router.get("/me")
async def me(request: Request) -> TokenView:
    return TokenView.model_validate(request.state.token)


@router.post("/session")
def sign_in(request: Request, response: Response, store: TheStore) -> TokenView:
    """Trade the token for a cookie that scripts cannot read. It ends when the token is revoked."""
    cookie = tokens.open_session(store, request.state.token.id)
    secure = request.url.scheme == "https" or request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(COOKIE, cookie, tokens.SESSION_SECONDS, httponly=True, samesite="strict", secure=secure)
    return TokenView.model_validate(request.state.token)


@router.delete("/session", status_code=204)
def sign_out(request: Request, response: Response, store: TheStore) -> None:
    tokens.close_session(store, request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE)


@router.get("/tokens", dependencies=ADMIN)
def list_tokens(pager: Paged, role: Role | None = None) -> Page[TokenView]:
    query = matching(select(Token), role=role).order_by(Token.id.desc())
    return pager.page(query, lambda row: TokenView.model_validate(row.Token))


@router.post("/tokens", status_code=201, dependencies=ADMIN)
def create_token(new: NewToken, store: TheStore, by: Actor) -> IssuedToken:
    return tokens.issue(store, new, by=by)


@router.delete("/tokens/{token_id}", status_code=204, dependencies=ADMIN)
def revoke_token(token_id: PathId, store: TheStore, by: Actor) -> None:
    tokens.revoke(store, token_id, by=by)
