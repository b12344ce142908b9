"""Every error has one shape: {"error": {"code", "message"}}. Bad input may add "fields"."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError
from starlette.exceptions import HTTPException

from redloop.errors import RedloopError, one_line
from redloop.schemas.complaints import by_field
from redloop.schemas.fields import explain
from redloop.schemas.service import ErrorBody

log = logging.getLogger(__name__)

DATABASE_DOWN = (OperationalError, InterfaceError, TimeoutError)
_CODES = {
    400: "bad_request",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    422: "bad_input",
    503: "unavailable",
}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorBody, "description": HTTPStatus(status).phrase} for status in _CODES
}


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None, fields: Mapping[str, str] | None = None
) -> JSONResponse:
    problem: dict[str, object] = {"code": _CODES.get(status, "internal"), "message": one_line(message, 2000)}
    if fields:
        problem["fields"] = {one_line(place, 200): one_line(words) for place, words in fields.items()}
    return JSONResponse({"error": problem}, status, headers)


def response_for(_: Request | None, error: Exception) -> JSONResponse:
    match error:
        case RedloopError():
            return error_response(error.status, str(error))
        case RequestValidationError():
            return error_response(422, explain(error.errors()), fields=by_field(error.errors()))
        case HTTPException():
            return error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, DATABASE_DOWN):
        log.warning("The database is out of reach: %s", one_line(error))
        return error_response(503, "the database is out of reach; try again", {"Retry-After": "2"})
    return error_response(500, "something went wrong; the server's log has the cause")


def install(app: FastAPI) -> None:
    for kind in (RedloopError, RequestValidationError, HTTPException, *DATABASE_DOWN, Exception):
        app.add_exception_handler(kind, response_for)
