"""From sign-in to export on a new server, against the practice target, with no terminal."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from support.driving import environment, wait_for
from support.servers import free_port, listening
from support.service import ADMIN_TOKEN, Process

KEY = "a-key-for-the-practice-target"


@pytest.fixture
def practice(browser, tmp_path):
    port, images = free_port(), tmp_path / "practice.npz"
    arguments = ["practice", "--port", port, "--images", images, "--query-every", "0.1s", "--submit-every", "0.1s"]
    process = Process(arguments, environment(tmp_path / "home"))
    try:
        wait_for(lambda: listening(port) and images.exists(), pause=0.2)
        yield f"http://127.0.0.1:{port}", images
    finally:
        process.kill()


def download(visitor, name):
    visitor.menu("Export")
    with visitor.page.expect_download() as started:
        visitor.page.get_by_role("link", name=name).click()
    assert started.value.suggested_filename == name
    return started.value.path()


def set_cooldowns(visitor, length):
    visitor.follow("Targets")
    visitor.button("Edit practice").click()
    visitor.fill({"Query cooldown": length, "Submission cooldown": length})
    visitor.submit("Save")


def test_from_sign_in_to_export(visitor, client, practice):
    page, (url, images) = visitor.page, practice
    visitor.sign_in()

    visitor.follow("Go to data sets")
    visitor.button("Upload images").click()
    visitor.dialog.get_by_label("File").set_input_files(images)
    visitor.submit("Upload")
    expect(visitor.row("practice.npz")).to_contain_text("ready")

    visitor.follow("Targets")
    visitor.button("Register a target").click()
    visitor.fill({"Name": "practice", "Address": url, "Task": "practice", "Key": KEY, "Query cooldown": "0.2s"})
    visitor.submit("Register")
    visitor.button("Check practice").click()
    visitor.submit("Spend one query")
    expect(visitor.dialog).to_contain_text("It agrees with 100 of 100 labels")
    visitor.button("Close").click()

    set_cooldowns(visitor, "1h")  # counted from the check, so the campaign waits to be paused
    visitor.follow("Campaigns")
    visitor.button("New campaign").click()
    visitor.fill({"Name": "First", "Budget, in queries": "6", "Effort": "0.05", "Pixels": "true"})
    visitor.submit("Start campaign")
    visitor.sees("First")
    expect(visitor.stat("Next query")).to_have_text(re.compile(r"^\d\d:\d\d$"))
    visitor.button("Pause").click()
    expect(visitor.button("Resume")).to_be_focused()
    (campaign,) = client.campaigns()
    assert (campaign.state, campaign.queries) == ("paused", 0)
    page.keyboard.press("Enter")
    expect(visitor.button("Pause")).to_be_visible()

    set_cooldowns(visitor, "0.2s")
    visitor.follow("Campaigns")
    visitor.follow("First")
    expect(visitor.main.locator(".heading .badge")).to_have_text("finished")

    summary = json.loads(download(visitor, "summary.json").read_text())
    assert (summary["queries"], summary["eight_bit"], summary["effort"]) == (6, True, 0.05)
    assert summary["fooled"] > 0
    expect(visitor.stat("Fooled")).to_have_text(f"{summary['fooled']} / 100")
    expect(visitor.stat("Best score")).to_have_text(f"{summary['score']:.4g}")
    expect(visitor.main.locator(".plot")).to_have_count(3)
    assert np.load(download(visitor, "submission.npz"))["images"].shape == (100, 3, 28, 28)
    assert "upper bounds" in download(visitor, "report.html").read_text()

    page.reload()
    visitor.sees("First")
    readable = page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie, location.href])")
    (cookie,) = (cookie for cookie in page.context.cookies() if cookie["httpOnly"])
    for secret in (ADMIN_TOKEN, KEY, cookie["value"]):
        assert secret not in " ".join([readable, page.content(), *visitor.requests])

    visitor.button("Sign out").click()
    visitor.sees("Sign in")
    assert page.context.cookies() == []
    visitor.excuse("401")  # an update may have been on its way
    page.reload()
    visitor.sees("Sign in")
