import pytest
from fastapi.testclient import TestClient

from redloop.api import make_app
from redloop.resources import tokens
from redloop.schemas.service import NewToken


@pytest.fixture
def client_of():
    """The API with no tick behind it, as someone of a role sees it."""

    def client_of(store, role="admin"):
        token = role and tokens.issue(store, NewToken(name=role, role=role)).token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return TestClient(make_app(store), base_url="http://127.0.0.1/api/v1", headers=headers)

    return client_of


@pytest.fixture
def api(store, client_of):
    return client_of(store)
