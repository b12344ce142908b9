"""An upload is the request's whole body. It goes to disk as it comes, after the sender's role has been checked."""

import tempfile
from collections.abc import AsyncIterator
from typing import Annotated, Any, BinaryIO, cast

from fastapi import Depends, Request

from redloop.errors import BadInput

MAX_JSON_BYTES = 2 * 2**20
MAX_DATASET_BYTES = 2 * 2**30
MAX_SURROGATE_BYTES = 512 * 2**20
LIMITS = (
    f"a data set or file may have {MAX_DATASET_BYTES // 2**30} GB, a surrogate {MAX_SURROGATE_BYTES // 2**20} MB "
    f"and JSON {MAX_JSON_BYTES // 2**20} MB"
)

BINARY: dict[str, Any] = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
RAW_BODY = {"requestBody": {"required": True, "content": BINARY}}


async def _spooled(request: Request) -> AsyncIterator[BinaryIO]:
    if request.headers.get("Content-Type", "").startswith("multipart/"):
        raise BadInput("send the file itself as the body, not as a form: curl --data-binary @FILE")
    with tempfile.TemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        if not file.tell():
            raise BadInput("the body is empty; send the file as the body")
        yield cast(BinaryIO, file)


Upload = Annotated[BinaryIO, Depends(_spooled)]
