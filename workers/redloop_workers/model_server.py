"""Serves a model on loopback over the competition's protocol: the practice target, and local models for a dry run."""

import io
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
import orjson
import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Response, UploadFile

from redloop.errors import BadInput

Model = Callable[[np.ndarray], Any]
"""N x C x H x W float32 in [0, 1], to one row for each image."""

_MAX_BODY_BYTES = 2 * 10**9  # a hundred photos, as floats


def make_app(
    model: Model,
    task: str,
    *,
    key: str | None = None,
    query_every: float = 0,
    submit_every: float = 0,
    scored_on: tuple[np.ndarray, np.ndarray] | None = None,
) -> FastAPI:
    """`scored_on` is the originals and labels; without them it takes no submissions."""
    lock, one_at_a_time = threading.Lock(), threading.Lock()
    last: dict[str, float] = {}
    counts = {"queries": 0, "submissions": 0, "too_early": 0}

    def authenticate(x_api_key: Annotated[str, Header()] = "") -> None:
        if key is not None and not secrets.compare_digest(x_api_key.encode(), key.encode()):
            raise HTTPException(401, "wrong key")

    def spend(action: str, cooldown: float) -> None:
        with lock:
            wait = last.get(action, -math.inf) + cooldown - time.monotonic()
            counts["too_early" if wait > 0 else action] += 1
            if wait > 0:
                raise HTTPException(429, "too early", {"Retry-After": str(math.ceil(wait))})
            last[action] = time.monotonic()

    def predict(images: np.ndarray) -> Any:
        if scored_on is not None and images.shape[1:] != scored_on[0].shape[1:]:
            raise HTTPException(400, f"each image must have the shape {scored_on[0].shape[1:]}")
        try:
            with one_at_a_time:  # a user's model need not be thread-safe
                return model(images)
        except Exception as error:
            raise HTTPException(400, f"the model failed on these images: {error}") from error

    app = FastAPI(dependencies=[Depends(authenticate)], openapi_url=None, max_body_size=_MAX_BODY_BYTES)

    @app.post(f"/{task}/logits")
    def logits(npz: UploadFile) -> Response:
        images, ids = _arrays(npz, "images", "image_ids")
        spend("queries", query_every)
        return Response(reply_body(predict(images), ids.tolist()), media_type="application/json")

    @app.post(f"/submit/{task}")
    def submit(file: UploadFile) -> dict[str, Any]:
        (images,) = _arrays(file, "images")
        if scored_on is None or images.shape != scored_on[0].shape:
            raise HTTPException(400, "a submission has the shape of the originals")
        spend("submissions", submit_every)
        originals, labels = scored_on
        distances = np.sqrt(np.square(images - originals, dtype=np.float64).mean(axis=(1, 2, 3)))
        score = np.where(predict(images).argmax(axis=1) != labels, distances, 1).mean()
        return {"submission_id": counts["submissions"], "score": float(score)}

    @app.get("/ledger")
    def ledger() -> dict[str, int]:
        return counts

    return app


def reply_body(rows: Iterable[Any], ids: Iterable[int]) -> bytes:
    results = [{"image_id": image_id, "logits": row} for image_id, row in zip(ids, rows, strict=False)]
    first = results[0]["logits"] if results else None
    reply = {"batch_size": len(results), "num_classes": first.size if isinstance(first, np.ndarray) else None}
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return orjson.dumps(reply | {"results": results}, default=_writable, option=options)


def _writable(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def serving(app: FastAPI, port: int = 0) -> Iterator[str]:
    """In a background thread; yields the address. Port 0 takes any free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise BadInput(f"cannot listen on port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an ACK
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def _arrays(upload: UploadFile, *names: str) -> list[np.ndarray]:
    try:
        arrays = np.load(io.BytesIO(upload.file.read()))
        return [arrays[name] for name in names]
    except Exception as error:
        raise HTTPException(400, f"expected an .npz with {', '.join(names)}") from error
