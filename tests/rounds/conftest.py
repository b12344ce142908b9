import io
import json

import numpy as np
import pytest
from fastapi.testclient import TestClient

from redloop.api import make_app
from redloop.resources import tokens
from redloop.schemas.service import NewToken
from redloop_workers.worker import Worker
from support.driving import drive
from support.target import KEY, sample_images


class Service:
    """The API as an admin sees it. Campaigns move only while `run` is called."""

    def __init__(self, store):
        token = tokens.issue(store, NewToken(name="alice", role="admin")).token
        self.store = store
        self.http = TestClient(make_app(store), "http://127.0.0.1/api/v1", headers={"Authorization": f"Bearer {token}"})

    def call(self, method, path, **body):
        response = self.http.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json()

    def add_target(self, **settings):
        return self.call("POST", "/targets", name="target", **{"key": KEY} | settings)["id"]

    def add_images(self, pixels, labels):
        np.savez(content := io.BytesIO(), images=pixels, **({} if labels is None else {"labels": labels}))
        dataset = self.http.post("/datasets?name=images.npz", content=content.getvalue()).json()["id"]
        Worker(self.store).work()
        return dataset

    def start(self, target, images=None, **options):
        """`target` is one's id, or its settings."""
        target_id = target if isinstance(target, int) else self.add_target(**target)
        ids = {"dataset_id": self.add_images(*(images or sample_images())), "target_id": target_id}
        return self.call("POST", "/campaigns", **ids, **{"strategy": "random"} | options)["id"]

    def run(self, campaign_id, *until):
        drive(self.store, campaign_id, *until)
        return self.call("GET", f"/campaigns/{campaign_id}")

    def export(self, campaign_id, name):
        content = self.http.get(f"/campaigns/{campaign_id}/exports/{name}").content
        return (
            json.loads(content)
            if name.endswith(".json")
            else np.load(io.BytesIO(content))["images"]
            if name.endswith(".npz")
            else content.decode()
        )

    def listed(self, path):
        return self.call("GET", f"{path}{'&' if '?' in path else '?'}limit=1000")["items"]

    def fooled(self, campaign_id):
        return np.array([image["fooled"] for image in self.listed(f"/campaigns/{campaign_id}/images")])


@pytest.fixture
def service(laptop):
    return Service(laptop)


@pytest.fixture
def service_on_each_database(store):
    return Service(store)
