import signal
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from redloop.api import make_app
from redloop.auditing import worker_in_thread
from redloop.cli import main
from redloop.client import Client
from redloop.resources import tokens
from redloop.schemas.service import NewToken
from redloop.store import Store
from redloop_workers.model_server import serving
from support.pictures_server import PicturesServer


@pytest.fixture
def service():
    server = PicturesServer()
    yield server
    server.close()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """The command line and its worker in this process, to spare their start. Gives the status and what was printed."""

    @contextmanager
    def worker(settings, only_campaign):
        with worker_in_thread(store := Store(settings), only_campaign):
            yield SimpleNamespace(keep_alive=lambda: None)
        store.engine.dispose()

    monkeypatch.setattr("redloop.cli.local.run.LocalWorker", worker)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["redloop", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return command


@pytest.fixture
def client_as():
    """The typed client, on an API with no tick behind it."""

    with ExitStack() as running:

        def client_as(store, role="admin"):
            token = tokens.issue(store, NewToken(name=role, role=role)).token
            return running.enter_context(Client(running.enter_context(serving(make_app(store))), token))

        yield client_as
