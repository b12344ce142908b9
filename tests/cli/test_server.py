"""A laptop's server, driven by the command line."""

import json

import numpy as np
import pytest

from support.driving import redloop
from support.service import ADMIN_TOKEN, Server
from support.target import KEY, sample_images


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path / "home", admin_token="")
    yield server
    server.kill()


def test_a_run_shows_up_in_the_server_and_the_commands_drive_it(server, mock, tmp_path):
    def command(*words, **settings):
        return redloop(*words, home=tmp_path / "home", cwd=tmp_path, server=server.url, target_key=KEY, **settings)

    def said(*words, **settings):
        result = command(*words, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    pixels, labels = sample_images()
    np.savez(tmp_path / "images.npz", images=pixels, labels=labels)
    address = ["--target", mock.url, "--task", "task", "--query-every", "0.1s", "--submit-every", "0"]
    said("run", "images.npz", *address, "--rounds", 2, "--effort", 0.05, "--name", "[bold]mine")
    server.client()
    assert "[bold]mine  finished" in said("campaign", "list")
    assert command("campaign", "list", token=ADMIN_TOKEN).returncode == 2

    dataset, target = said("dataset", "upload", "images.npz"), said("target", "add", "mock", *address)
    campaign = said("campaign", "create", "--dataset", dataset, "--target", target, "--rounds", 2, "--effort", 0.05)
    assert "is finished" in said("campaign", "watch", campaign)
    assert "locked" in said("campaign", "override", campaign, 3, "--phase", "locked")
    said("campaign", "extend", campaign, "--rounds", 3)
    said("campaign", "watch", campaign)
    said("campaign", "export", campaign, "--out", "fetched")
    assert json.loads((tmp_path / "fetched/summary.json").read_text())["queries"] == 3
    assert sum(call["action"] == "query" for call in json.loads(said("audit", "--json"))) == len(mock.queries) == 5
    assert mock.shortest_gap() >= 0.1

    refused = command("campaign", "delete", campaign, "--yes", token=said("token", "create", "reader"))
    assert (refused.returncode, refused.stderr) == (
        2,
        "error: this needs the role operator, and the token's is viewer\n",
    )
