"""A classifier as teams serve one: a photo of any size in each request, behind a key, and a few named scores."""

import email
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

KEY = "the-photo-service-key-1"
CLASSES = ["red", "green", "blue"]
SIZES = [(48, 32), (32, 48), (40, 40), (96, 24), (36, 30), (30, 52)]


def scores_of(picture, sharpness):
    """By the strongest channel."""
    weights = np.exp(sharpness * np.asarray(picture.convert("RGB").resize((8, 8))).mean((0, 1)) / 255)
    return dict(zip(CLASSES, (weights / weights.sum()).tolist(), strict=True))


def write_photos(path, count=12):
    """A zip with a folder for each class. The photos lean a few levels toward their colour."""
    generator = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(count):
            (width, height), label, file = SIZES[number % len(SIZES)], number % 3, io.BytesIO()
            pixels = generator.integers(110, 130, (height, width, 3)) + (3 + number) * np.eye(3, dtype=int)[label]
            Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
            archive.writestr(f"{CLASSES[label]}/photo {number + 1}.png", file.getvalue())
    return path


class PhotoService:
    """It takes the photo in the form field `photo`, at any path that ends in /predict."""

    def __init__(self):
        self.sizes, self.key, self.sharpness = [], KEY, 60
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, reply = service._answer(self, self.rfile.read(int(self.headers["Content-Length"])))
                body = json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request, body):
        if not request.path.endswith("/predict"):
            return 404, {"detail": "Not Found"}
        if request.headers["Authorization"] != f"Bearer {self.key}":
            return 401, {"detail": "Bad key"}
        form = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + body)
        parts = {part.get_param("name", header="Content-Disposition"): part for part in form.get_payload()}
        if "photo" not in parts:
            return 422, {"detail": "the field photo is required"}
        picture = Image.open(io.BytesIO(parts["photo"].get_payload(decode=True)))
        self.sizes.append(picture.size)
        scores = scores_of(picture, self.sharpness)
        return 200, {"predictions": [{"label": name, "score": score} for name, score in scores.items()]}
