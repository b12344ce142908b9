"""A service on loopback that takes one picture a request, and keeps the bytes. It also stands in for a webhook."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image

from support.target import WEIGHTS


class Pooled(torch.nn.Module):
    """The mock target's model, for images of any size. A change needs to be `1 / frailty` as large to fool it."""

    def __init__(self, centre=None, frailty=1):
        super().__init__()
        self.register_buffer("weights", torch.tensor(WEIGHTS, dtype=torch.float32))
        self.centre, self.frailty = centre, frailty

    def forward(self, images):
        flat = torch.nn.functional.adaptive_avg_pool2d(images, 8).flatten(1)
        if self.centre is not None:
            known = torch.from_numpy(self.centre).flatten(1)
            nearest = known[torch.cdist(flat.detach(), known).argmin(1)]
            flat = nearest + self.frailty * (flat - nearest)
        return (flat - 0.5) @ self.weights


class PicturesServer:
    def __init__(self):
        self.model, self.bodies, self.hooks, self.hook_statuses = Pooled(), [], [], []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status, reply = (
                    server._hook(self, body) if self.path.startswith("/hook") else (200, server._scores(body))
                )
                self.send_response(status)
                self.send_header("Content-Length", len(reply))
                self.send_header("Location", "/hook/elsewhere")
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _hook(self, request, body):
        self.hooks.append((request.path, dict(request.headers), json.loads(body)))
        return self.hook_statuses.pop(0) if self.hook_statuses else 200, b""

    def _scores(self, body):
        if body.startswith(b"--"):  # a form with one file
            body = body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
        self.bodies.append(body)
        pixels = np.asarray(Image.open(io.BytesIO(body)), np.float32).transpose(2, 0, 1) / 255
        return json.dumps({"logits": self.model(torch.from_numpy(pixels)[None])[0].tolist()}).encode()
