"""A linear model behind a real LitServe server, on loopback: one_picture.py WEIGHTS PORT."""

import os
import sys
from pathlib import Path

import litserve
import numpy as np
from PIL import Image

NAMES = ["cat", "dog", "fox", "owl"]


class Classifier(litserve.LitAPI):
    def setup(self, device):
        self.weights = np.load(sys.argv[1])

    def decode_request(self, request):
        return np.asarray(Image.open(request["image"].file)).transpose(2, 0, 1) / 255, int(request["top"])

    def predict(self, decoded):
        pixels, top = decoded
        odds = np.exp((pixels.ravel() - 0.5) @ self.weights)
        return [{"label": NAMES[index], "score": odds[index] / odds.sum()} for index in np.argsort(-odds)[:top]]

    def encode_response(self, output):
        return {"output": output}


if __name__ == "__main__":
    Path("pid").write_text(str(os.getpid()))
    server = litserve.LitServer(Classifier(), accelerator="cpu")
    server.run(host="127.0.0.1", port=int(sys.argv[2]), generate_client_file=False)
