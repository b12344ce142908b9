"""Each page, on campaigns whose every name is hostile."""

import zipfile

import httpx
import pytest
import torch
from playwright.sync_api import expect

from redloop.reports.pictures import png
from redloop.schemas.campaigns import NewCampaign
from redloop.schemas.targets import NewTarget
from redloop_models.surrogates import train_native
from support.target import KEY, MockTarget, sample_images

MARKUP = "<img src=x>"
CLASS_NAMES = [MARKUP, "=1+1", "two", "three"]
IMAGES = 60


@pytest.fixture(scope="module")
def target():
    serving = MockTarget()
    yield serving
    serving.close()


@pytest.fixture(scope="module")
def start(client, target, tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / f"{MARKUP}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for number, pixels in enumerate(sample_images(IMAGES)[0]):
            archive.writestr(f"{MARKUP}{number:02}.png", png(pixels))
    dataset = client.upload_dataset(path)
    settings = {"url": target.url, "task": "task", "key": KEY, "query_every": 0, "submit_every": 0}
    registered = client.create_target(NewTarget(name=MARKUP, class_names=CLASS_NAMES, **settings))

    def run(name, rounds):
        new = NewCampaign(name=name, dataset_id=dataset.id, target_id=registered.id, rounds=rounds, effort=0.05)
        return client.wait(client.create_campaign(new).id)

    return run


@pytest.fixture(scope="module")
def campaign(start):
    return start(MARKUP, rounds=4)


@pytest.fixture
def pages(campaign):
    return {
        "/": "Campaigns",
        f"/campaigns/{campaign.id}": MARKUP,
        f"/campaigns/{campaign.id}/images/0": f"{MARKUP}00.png",
        "/compare": "Compare",
        "/datasets": "Data sets",
        "/targets": "Targets",
        "/surrogates": "Surrogates",
        "/jobs": "Jobs",
        "/jobs/1": "read-images #1",
        "/workers": "Workers",
        "/audit": "Audit log",
    }


def test_the_dashboard_has_a_policy_and_leaves_the_apis_errors_alone(server, client):
    assert "script-src 'self';" in httpx.get(server.url).headers["Content-Security-Policy"]
    bearer = {"Authorization": f"Bearer {client.create_token('curious', 'viewer').token}"}
    for path in ("/api/v1/nothing", "/dashboard/nothing.js", "/nothing"):
        assert httpx.get(server.url + path, headers=bearer).json()["error"]["code"] == "not_found"


def test_names_stay_text_and_every_page_fits_a_phone(visitor, pages):
    visitor.page.set_viewport_size({"width": 360, "height": 700})
    visitor.sign_in()
    named = []
    for path, heading in pages.items():
        visitor.open(path, heading)
        assert visitor.page.locator("img[src=x]").count() == 0
        assert visitor.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        if MARKUP in visitor.main.inner_text():
            named.append(path)
    assert set(named) >= {*list(pages)[:3], "/datasets", "/targets", "/jobs/1"}


@pytest.mark.parametrize(
    ("role", "controls"),
    [
        ("viewer", set()),
        (
            "operator",
            {"New campaign", "Change the budget", "Delete", "Lock", "Override", "Upload images", "Check"}
            | {"Upload a file", "Add a timm model", "Measure what survives"},
        ),
    ],
)
def test_a_role_sees_only_the_controls_that_it_can_use(visitor, client, pages, role, controls):
    visitor.sign_in(client.create_token(role, role).token)
    seen = set()
    for path, heading in pages.items():
        visitor.open(path, heading)
        seen |= set(visitor.main.locator("button").all_text_contents())
    assert seen == controls | {"Settings", "Details"}
    expect(visitor.page.get_by_role("link", name="Tokens")).to_have_count(0)
    visitor.open("/tokens", "Not for this token")


def test_filters_live_in_the_address_and_arrow_keys_follow_them(visitor, client, campaign):
    page, names = visitor.page, visitor.page.locator(".tile strong")
    visitor.sign_in(at=f"/campaigns/{campaign.id}")
    expect(names).to_have_count(48)
    visitor.follow("Next page")
    expect(names).to_have_count(IMAGES - 48)

    page.get_by_label("Outcome").select_option("Fooled")
    page.get_by_label("Sort").select_option("Largest change first")
    assert page.url.endswith("?fooled=true&sort=-l2")
    page.reload()
    expected = [image.name for image in client.images(campaign.id, fooled=True, sort="l2", descending=True)]
    expect(names).to_have_text(expected[:48])
    expect(page.get_by_label("Sort")).to_have_value("-l2")

    names.first.click()
    visitor.sees(expected[0])
    for key, index in (("ArrowLeft", 0), ("ArrowRight", 1), ("ArrowRight", 2), ("ArrowLeft", 1)):
        page.keyboard.press(key)
        visitor.sees(expected[index])
    expect(page.locator(".picture img")).to_have_count(3)
    for picture in page.locator(".picture img").all():
        expect(picture).to_have_js_property("naturalWidth", 8)
        expect(picture).to_have_css("image-rendering", "pixelated")
    expect(page.locator(".logits li")).to_have_count(len(CLASS_NAMES))
    page.go_back()
    expect(names).to_have_text(expected[:48])


def test_an_image_is_locked_overridden_and_unlocked(visitor, client, campaign):
    def override():
        return list(client.images(campaign.id))[5].override.model_dump(exclude_none=True)

    visitor.sign_in(at=f"/campaigns/{campaign.id}/images/5")
    visitor.button("Lock").click()
    expect(visitor.button("Unlock")).to_be_visible()
    visitor.button("Override").click()
    visitor.fill({"Epsilon": "0.25"})
    visitor.page.keyboard.press("ArrowLeft")  # moves the caret, not the page
    visitor.submit("Save")
    assert override() == {"phase": "locked", "epsilon": 0.25}
    expect(visitor.main).to_contain_text("epsilon 0.25")
    visitor.button("Unlock").click()
    expect(visitor.button("Lock")).to_be_visible()
    assert override() == {"epsilon": 0.25}


def test_updates_leave_focus_text_and_pictures_alone(visitor, client, start):
    page, short = visitor.page, start("Short", rounds=1)
    visitor.sign_in(at=f"/campaigns/{short.id}")
    search = page.get_by_label("Search images")
    search.press_sequentially(">1")
    expect(page.locator(".tile")).to_have_count(10)
    picture = page.locator(".tile img").first.element_handle()
    client.extend(short.id, 2)
    expect(visitor.stat("Queries left")).to_have_text("0 / 2")
    page.keyboard.type("0")
    expect(search).to_have_value(">10")
    expect(page.locator(".tile")).to_have_count(1)
    assert picture.evaluate("picture => picture.isConnected")

    visitor.menu("More")
    visitor.button("Change the budget").click()
    visitor.fill({"Total queries": "77"})
    visitor.waits_for_two_updates("/images?")
    expect(visitor.dialog.get_by_label("Total queries")).to_have_value("77")
    expect(visitor.dialog.get_by_label("Total queries")).to_be_focused()


def test_two_campaigns_share_a_chart_and_one_is_deleted(visitor, client, campaign, start):
    other = start("Other", rounds=4)
    visitor.sign_in(at=f"/campaigns/{other.id}")
    visitor.menu("More")
    visitor.follow("Compare with another")
    visitor.page.get_by_label("Second campaign").select_option(str(campaign.id))
    curves = visitor.main.locator(".chart").first
    expect(curves.locator("path.line")).to_have_count(2)
    expect(curves.locator(".key")).to_have_text(["Other", MARKUP])

    visitor.follow("Other")
    visitor.menu("More")
    visitor.button("Delete").click()
    visitor.submit("Delete")
    visitor.sees("Campaigns")
    assert other.id not in [each.id for each in client.campaigns()]
    visitor.open(f"/campaigns/{other.id}", "Not found")
    visitor.excuse("404")


def test_the_target_form_has_every_setting_and_keeps_them_after_an_error(visitor, client, target):
    visitor.sign_in(at="/targets")
    visitor.button("Register a target").click()

    def offered():
        return set(visitor.dialog.locator("[name]").evaluate_all("fields => fields.map(field => field.name)"))

    for_competition = offered()
    visitor.fill({"Name": "Served", "Protocol": "oip", "Address": target.url, "Model": "net"})
    assert for_competition | offered() == set(NewTarget.model_fields)
    for folded in visitor.dialog.locator("summary").all():
        folded.click()
    visitor.fill({"Layout": "nhwc", "Mean": "0.4, 0.5 0.6", "Standard deviation": "0", "Class names": "a cat\n\ndog\n"})
    visitor.button("Register").click()
    expect(visitor.dialog.get_by_role("alert")).to_have_text("Std must be above 0.")
    visitor.excuse("422")
    visitor.fill({"Standard deviation": "0.2"})
    visitor.submit("Register")
    (served,) = client.targets(search="Served")
    assert served.spec.model_dump(exclude_defaults=True, exclude={"url"}) == {
        "protocol": "oip",
        "model": "net",
        "layout": "nhwc",
        "range": "0..1",
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2],
        "class_names": ["a cat", "dog"],
    }


@pytest.mark.parametrize(
    ("typed", "goal"),
    [("two", "two"), ("3", 3), ("1, 2 " * (IMAGES // 2), [1, 2] * (IMAGES // 2))],
    ids=["name", "number", "each"],
)
def test_a_goal_is_a_name_a_number_or_one_for_each_image(visitor, client, campaign, typed, goal):
    visitor.sign_in()
    visitor.button("New campaign").click()
    visitor.fill({"Target": str(campaign.target_id), "Goal": typed, "Budget, in queries": "1"})
    visitor.submit("Start campaign")
    assert client.campaign(int(visitor.page.url.rpartition("/")[2])).options.goal == goal


def test_an_uploaded_surrogate_joins_a_campaign(visitor, client, campaign, tmp_path):
    path = tmp_path / "small.safetensors"
    path.write_bytes(
        train_native(*map(torch.from_numpy, sample_images()), architecture="resnet8", epochs=1, device="cpu")
    )
    visitor.sign_in(at="/surrogates")
    visitor.button("Upload a file").click()
    visitor.dialog.get_by_label("File").set_input_files(path)
    visitor.submit("Upload")
    expect(visitor.row(path.name)).to_contain_text("ready")
    visitor.follow("Campaigns")
    visitor.button("New campaign").click()
    visitor.fill({"Target": str(campaign.target_id), "Budget, in queries": "1"})
    visitor.dialog.get_by_label(path.name).check()
    visitor.submit("Start campaign")
    visitor.menu("More")
    visitor.button("Settings").click()
    expect(visitor.dialog).to_contain_text(path.name)
    assert client.campaign(next(client.campaigns()).id).surrogate_ids == [next(client.surrogates()).id]


def test_a_bad_upload_says_why_on_its_row_and_its_job(visitor, campaign):
    visitor.sign_in(at="/datasets")
    visitor.button("Upload images").click()
    visitor.dialog.get_by_label("File").set_input_files({"name": "bad.pt", "mimeType": "text/plain", "buffer": b"no"})
    visitor.submit("Upload")
    reason = visitor.row("bad.pt").locator(".trouble").inner_text()
    visitor.open("/jobs?state=failed", "Jobs")
    visitor.main.get_by_role("link", name="read-images").click()
    expect(visitor.main.get_by_role("alert")).to_contain_text(reason)
    expect(visitor.main.locator("pre")).to_contain_text("attempt 1")


def test_a_token_is_issued_used_and_revoked(visitor):
    visitor.sign_in(at="/tokens")
    visitor.button("New token").click()
    visitor.fill({"Name": "Second admin", "Role": "admin"})
    visitor.submit("Create")
    token = visitor.dialog.locator("code").inner_text()
    visitor.button("Close").click()
    visitor.button("Sign out").click()
    visitor.sign_in(token, at="/tokens")
    visitor.button("Revoke Second admin").click()
    visitor.submit("Revoke")
    expect(visitor.main).to_contain_text("Your session has ended")

    visitor.page.get_by_label("Token").fill(token)
    visitor.button("Sign in").click()
    expect(visitor.main.get_by_role("alert")).to_contain_text("not valid")
    visitor.excuse("401")


def test_a_page_outlasts_a_lost_connection(visitor, campaign):
    visitor.sign_in()
    expect(visitor.row(MARKUP).first).to_be_visible()
    visitor.page.context.set_offline(True)
    expect(visitor.main).to_contain_text("out of reach")
    expect(visitor.row(MARKUP).first).to_be_visible()
    visitor.follow("Workers")
    visitor.sees("This page could not load")
    visitor.page.context.set_offline(False)
    expect(visitor.row("alive")).to_be_visible()
    visitor.excuse("ERR_INTERNET_DISCONNECTED")


def test_the_chosen_theme_outlasts_a_reload(visitor):
    visitor.sign_in()
    visitor.button("Switch theme").click()
    visitor.page.reload()
    expect(visitor.page.locator("html")).to_have_css("color-scheme", "dark")
