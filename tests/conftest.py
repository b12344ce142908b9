import shutil

import pytest
import torch
from filelock import FileLock

from redloop.settings import Settings
from redloop.store import Store
from redloop.store.database import make_engine, migrate, open_blobs
from support.detection import train_detector
from support.servers import Postgres
from support.target import MockTarget

torch.set_num_threads(1)  # the tests' tensors are tiny, and their subprocesses need the other cores


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    for name in Settings.model_fields:
        monkeypatch.delenv(f"REDLOOP_{name.upper()}", raising=False)
    monkeypatch.setenv("REDLOOP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("REDLOOP_BACKBONES", "none")  # or a campaign on photos might download some


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def detector_file(tmp_path_factory, worker_id):
    """Trained once, for all of pytest's processes."""
    own = tmp_path_factory.getbasetemp()
    path = (own if worker_id == "master" else own.parent) / "shapes.pth"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            train_detector(path)
    return path


def _migrated(home, url=None):
    settings = Settings(home=home, database_url=url, blob_url=None)
    migrate(engine := make_engine(settings), open_blobs(settings))
    engine.dispose()
    return url or home / "redloop.db"


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    """Tests start from a copy, since the migrations take longer than most tests."""
    return _migrated(tmp_path_factory.mktemp("empty"))


@pytest.fixture(scope="session")
def empty_postgres(tmp_path_factory, postgres):
    return _migrated(tmp_path_factory.mktemp("empty"), postgres.new_database())


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """Every test that takes a store runs on both databases."""
    if request.param == "sqlite":
        return request.getfixturevalue("laptop")
    url = request.getfixturevalue("postgres").new_database(like=request.getfixturevalue("empty_postgres"))
    opened = Store(Settings(database_url=url))
    request.addfinalizer(opened.engine.dispose)
    return opened


@pytest.fixture
def laptop(empty_sqlite):
    """A store for tests in which the database plays no part."""
    settings = Settings()
    settings.home.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(empty_sqlite, settings.home)
    opened = Store(settings)
    yield opened
    opened.engine.dispose()


@pytest.fixture
def mock():
    target = MockTarget()
    yield target
    target.close()
