"""A target on loopback that shares no code with the product, and keeps its own books."""

import email
import io
import json
import random
import threading
import time
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import numpy as np

KEY = "the-secret-key"
SHAPE = (3, 8, 8)
CLASSES = 4
WEIGHTS = np.random.default_rng(0).normal(size=(np.prod(SHAPE), CLASSES))


def logits_of(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


def sample_images(count=8, seed=1):
    """Pixels on the 8-bit grid, and the labels that the target gives them."""
    pixels = np.random.default_rng(seed).integers(80, 176, (count, *SHAPE)).astype(np.float32) / 255
    return pixels, logits_of(pixels).argmax(1)


def score_of(images, originals, labels):
    distances = np.sqrt(((images.astype(float) - originals) ** 2).mean((1, 2, 3)))
    return np.where(logits_of(images).argmax(1) != labels, distances, 1).mean()


@dataclass
class Seen:
    at: float
    port: int  # the caller's
    headers: dict
    images: np.ndarray
    ids: list


class MockTarget:
    """Append to `script` or `submit_script` to spoil the next replies: each entry maps a good body to a reply."""

    def __init__(self, port=0):
        self.queries, self.submissions, self.tables, self.strangers = [], [], [], []
        self.script, self.submit_script = deque(), deque()
        self.key = KEY
        self.row = lambda logits: logits.tolist()
        self.routes = {}
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                arrived = time.monotonic()
                reply = mock._answer(self, arrived, self.rfile.read(int(self.headers["Content-Length"])))
                if reply is None:
                    return
                status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **(headers[0] if headers else {})}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.handle_error = lambda *_: None  # a client that is killed breaks the pipe
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def shortest_gap(self, calls=None):
        times = sorted(call.at for call in (self.queries if calls is None else calls))
        return min((later - earlier for earlier, later in pairwise(times)), default=np.inf)

    def _answer(self, request, arrived, body):
        headers = dict(request.headers)
        if request.path in self.routes:
            images, reply = self.routes[request.path](json.loads(body))
            self.queries.append(Seen(arrived, request.client_address[1], headers, images, []))
            return self.script.popleft()(reply) if self.script else reply
        if request.path not in ("/task/logits", "/submit/task") or request.headers["X-API-Key"] != self.key:
            self.strangers.append(request.path)
            known = request.path in ("/task/logits", "/submit/task")
            return 401 if known else 404, {"detail": f"turned away {request.headers['X-API-Key']}"}
        form = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + body)
        (part,) = form.get_payload()
        if part.get_filename().endswith(".csv"):
            self.tables.append(part.get_payload(decode=True).decode())
            self.submissions.append(Seen(arrived, request.client_address[1], headers, None, []))
            return {"score": 0.25}
        arrays = np.load(io.BytesIO(part.get_payload(decode=True)))
        images = arrays["images"]
        if images.dtype != np.float32 or not (images.min() >= 0 and images.max() <= 1):
            return 400, {"detail": "images must be float32 in [0, 1]"}
        if request.path == "/submit/task":
            self.submissions.append(Seen(arrived, request.client_address[1], headers, images, []))
            reply = {"submission_id": len(self.submissions), "score": 0.5}
            return self.submit_script.popleft()(reply) if self.submit_script else reply
        ids = arrays["image_ids"].tolist()
        self.queries.append(Seen(arrived, request.client_address[1], headers, images, ids))
        results = [{"image_id": i, "logits": self.row(row)} for i, row in zip(ids, logits_of(images), strict=True)]
        random.Random(len(self.queries)).shuffle(results)
        reply = {"batch_size": len(ids), "num_classes": CLASSES, "results": results}
        return self.script.popleft()(reply) if self.script else reply


def fine(body):
    return body


def slowly(seconds):
    return lambda body: time.sleep(seconds) or body


def without_first_row(body):
    return body | {"results": body["results"][1:]}


def with_nan(body):
    body["results"][0]["logits"][0] = float("nan")
    return body


FAULTS = {
    "error": lambda body: (500, {"detail": "internal error"}),
    "html": lambda body: (200, b"<html>\x00Bad gateway</html>"),
    "truncated": lambda body: (200, json.dumps(body).encode()[:100]),
    "throttled": lambda body: (429, {}, {"Retry-After": "0"}),
}
