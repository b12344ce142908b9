"""A server that keeps to Triton's specifications of metadata, model configuration and binary tensors."""

import json
import struct

import numpy as np
import pytest

from redloop.errors import BadInput
from redloop.resources import datasets
from redloop.resources import targets as registry
from redloop.resources.checks import check_target
from redloop.schemas.targets import NewTarget
from redloop_models.images import ImageSet
from support.driving import calls_of
from support.endpoint import Endpoint, decoded
from support.target import logits_of, sample_images

MODEL = "/v2/models/net/versions/2"


class Triton:
    def __init__(self, shape, datatype="FP32", max_batch_size=0, extensions=("binary_tensor_data",)):
        self.input = {"name": "INPUT__0", "datatype": datatype, "shape": shape}
        self.largest, self.batches = max_batch_size, []
        self.pages = {
            "/v2": {"name": "triton", "version": "2", "extensions": ["model_configuration", *extensions]},
            MODEL: {"name": "net", "platform": "", "inputs": [self.input], "outputs": [{"name": "OUTPUT__0"}]},
            f"{MODEL}/config": {"name": "net", "max_batch_size": max_batch_size},
        }

    def __call__(self, heard):
        if heard.method == "GET":
            return self.pages.get(heard.path, (404, {"error": "not found"}))
        assert heard.path == f"{MODEL}/infer"
        split = int(heard.headers["Inference-Header-Content-Length"] or len(heard.body))
        (tensor,), data = json.loads(heard.body[:split])["inputs"], heard.body[split:]
        assert bool(data) == ("binary_tensor_data" in self.pages["/v2"]["extensions"]) == ("data" not in tensor)
        assert (tensor["name"], tensor["datatype"]) == (self.input["name"], self.input["datatype"])
        assert all(want in (-1, got) for want, got in zip(self.input["shape"], tensor["shape"], strict=True))
        assert tensor.get("parameters", {}).get("binary_data_size", 0) == len(data)
        scores = logits_of(self._images(tensor, data))
        self.batches.append(len(scores))
        shape = scores.shape if len(tensor["shape"]) != 3 else scores.shape[1:]
        return {"outputs": [{"name": "OUTPUT__0", "datatype": "FP32", "shape": shape, "data": scores.ravel().tolist()}]}

    def _images(self, tensor, data):
        if tensor["datatype"] == "BYTES":
            files = []
            while data:
                end = 4 + struct.unpack_from("<I", data)[0]
                files, data = [*files, data[4:end]], data[end:]
            return np.array([decoded(file) for file in files])
        kind = {"FP32": "<f4", "UINT8": "u1"}[tensor["datatype"]]
        values = np.frombuffer(data, kind) if data else np.array(tensor["data"], kind)
        images = values.reshape(-1, *tensor["shape"][-3:]) / (255 if kind == "u1" else 1)
        return images.transpose(0, 3, 1, 2) if images.shape[-1] == 3 else images


@pytest.fixture
def check(laptop):
    def check(server, **more):
        pixels, labels = sample_images(6)
        images = ImageSet(pixels=pixels, ids=[*range(6)], names=[*"abcdef"], labels=labels.tolist())
        with Endpoint(server) as endpoint:
            given = {"url": endpoint.url, "protocol": "oip", "model": "net", "model_version": "2", "query_every": 0}
            new = NewTarget(**given | more, name="triton")
            target_id = registry.register(laptop, new).id
            result = check_target(laptop, target_id, datasets.find_or_add(laptop, "x", images).id)
            registry.discover(laptop, target_id)
        assert registry.find_or_register(laptop, new).id == target_id
        return result

    return check


@pytest.mark.parametrize(
    ("server", "batches"),
    [
        (Triton([-1, 3, 8, 8], max_batch_size=4), [4]),
        (Triton([-1, 3, -1, -1], extensions=()), [6]),
        (Triton([-1, 8, 8, 3], "UINT8"), [6]),
        (Triton([-1, 1], "BYTES", max_batch_size=16), [6]),
        (Triton([8, 3, 8, 8]), [8]),
        (Triton([3, 8, 8]), [1] * 5),
    ],
)
def test_the_metadata_says_what_to_send(check, laptop, server, batches):
    result = check(server)
    assert result.usable, result.findings
    assert all(image.agrees for image in result.images)
    assert server.batches == batches
    assert [call.status for call in calls_of(laptop, "metadata")] == [200] * 3


@pytest.mark.parametrize(
    ("server", "more", "words"),
    [
        (Triton([-1, 3, 8, 8]), {"input_name": "x"}, "input_name to one of the model's inputs: INPUT__0"),
        (Triton([-1, 3, 8, 8]), {"output_name": "y"}, "output_name is 'y'.*OUTPUT__0"),
        (Triton([-1, 3, 8, 8]), {"dtype": "uint8"}, "dtype is uint8, but the model takes FP32"),
        (Triton([-1, 3, 8, 8], "UINT8"), {"mean": [0.5]}, "no other range, mean or std"),
        (Triton([-1, 3, 224, 224]), {}, r"takes \[3, 224, 224\], and an image is \[3, 8, 8\]"),
    ],
)
def test_a_wrong_setting_costs_no_query(check, laptop, server, more, words):
    with pytest.raises(BadInput, match=words):
        check(server, **more)
    assert not calls_of(laptop)


def test_a_server_that_shows_no_metadata_gets_the_users_settings(check):
    server = Triton([-1, 3, 8, 8], extensions=())
    del server.pages[MODEL]
    assert check(server, input_name="INPUT__0").usable
