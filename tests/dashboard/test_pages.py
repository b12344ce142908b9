"""Each page, on campaigns whose every name is hostile."""

import shutil
import zipfile

import httpx
import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from redloop import figures
from redloop.protocols.registry import PROTOCOLS
from redloop.reports.pictures import png
from redloop.schemas.campaigns import NewCampaign
from redloop.schemas.targets import LEARNT, NewTarget
from redloop_models.surrogates import train_native
from support.target import KEY, MockTarget, sample_images

MARKUP = "<img src=x>"
LONG = MARKUP + "W" * 180
CLASS_NAMES = [LONG, "=1+1", "two", "three"]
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
    registered = client.create_target(NewTarget(name=LONG, class_names=CLASS_NAMES, **settings))

    def run(name, rounds, **options):
        ids = {"dataset_id": dataset.id, "target_id": registered.id}
        new = NewCampaign(name=name, rounds=rounds, effort=0.05, **ids | {"strategy": "random"} | options)
        return client.wait(client.create_campaign(new).id)

    return run


@pytest.fixture(scope="module")
def surrogate_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("surrogate") / "trained.safetensors"
    images = map(torch.from_numpy, sample_images())
    path.write_bytes(train_native(*images, architecture="resnet8", epochs=1, device="cpu"))
    return path


@pytest.fixture(scope="module")
def campaign(start):
    return start(LONG, rounds=8)


@pytest.fixture(scope="module")
def pages(campaign, start):
    other = start(LONG, rounds=4, seed=1)
    return {
        "/": "Campaigns",
        f"/campaigns/{campaign.id}": LONG,
        f"/campaigns/{campaign.id}/images/0": f"{MARKUP}00.png",
        "/compare": "Compare",
        f"/compare?first={campaign.id}&second={other.id}": "Paired result",
        "/datasets": "Data sets",
        f"/datasets/{campaign.dataset_id}": f"{MARKUP}.zip",
        "/targets": "Targets",
        f"/targets/{campaign.target_id}": LONG,
        "/surrogates": "Surrogates",
        "/jobs": "Jobs",
        "/jobs/1": "read-images #1",
        "/workers": "Workers",
        "/audit": "Audit log",
        "/audit/changes": "Audit log",
    }


def test_the_dashboard_has_a_policy_and_leaves_the_apis_errors_alone(server, client):
    assert "script-src 'self';" in httpx.get(server.url).headers["Content-Security-Policy"]
    bearer = {"Authorization": f"Bearer {client.create_token('curious', 'viewer').token}"}
    for path in ("/api/v1/nothing", "/dashboard/nothing.js", "/nothing"):
        assert httpx.get(server.url + path, headers=bearer).json()["error"]["code"] == "not_found"


@pytest.mark.parametrize("width", [360, 1280])
def test_names_stay_text_and_every_page_fits(visitor, pages, width):
    visitor.page.set_viewport_size({"width": width, "height": 700})
    visitor.sign_in()
    named = []
    for path, heading in pages.items():
        visitor.open(path, heading)
        assert visitor.page.locator("img[src=x]").count() == 0
        assert visitor.too_wide() == [], path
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
            | {"Upload a file", "Add a published model", "Measure what survives", "Replay", "Start another like it"}
            | {"Turn submissions off", "Change the radii", "Give radii", "Start a campaign", "Another split or sample"},
        ),
    ],
)
def test_a_role_sees_only_the_controls_that_it_can_use(visitor, client, pages, role, controls):
    visitor.sign_in(client.create_token(role, role).token)
    seen = set()
    for path, heading in pages.items():
        visitor.open(path, heading)
        seen |= set(visitor.main.locator("button").all_text_contents())
    assert seen - {"Raise the budget"} == controls | {"Settings", "Details"}  # that one depends on how the search went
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
    assert page.url.endswith("?fooled=true&sort=-norm")
    page.reload()
    expected = [image.name for image in client.images(campaign.id, fooled=True, sort="norm", descending=True)]
    expect(names).to_have_text(expected[:48])
    expect(page.get_by_label("Sort")).to_have_value("-norm")

    names.first.click()
    visitor.sees(expected[0])
    for key, index in (("ArrowLeft", 0), ("ArrowRight", 1), ("ArrowRight", 2), ("ArrowLeft", 1)):
        page.keyboard.press(key)
        visitor.sees(expected[index])
    expect(page.locator(".frame img")).to_have_count(3)
    for picture in page.locator(".frame img").all():
        expect(picture).to_have_js_property("naturalWidth", 8)
        expect(picture).to_have_css("image-rendering", "pixelated")
    expect(page.locator(".logits li")).to_have_count(len(CLASS_NAMES))
    page.go_back()
    expect(names).to_have_text(expected[:48])


def test_an_image_is_locked_overridden_and_unlocked(visitor, client, campaign):
    position = next(client.images(campaign.id, fooled=True)).position

    def override():
        return list(client.images(campaign.id))[position].override.model_dump(exclude_none=True)

    visitor.sign_in(at=f"/campaigns/{campaign.id}/images/{position}")
    visitor.button("Lock").dblclick(delay=100)
    expect(visitor.fact("Locked by")).to_have_text("admin")
    visitor.button("Override").click()
    visitor.fill({"Epsilon": "0"})
    visitor.press("Save")
    expect(visitor.problem("Epsilon")).to_have_text("Epsilon must be above 0.")
    visitor.excuse("422")
    visitor.fill({"Epsilon": "0.25"})
    visitor.page.keyboard.press("ArrowLeft")  # moves the caret, not the page
    visitor.submit("Save")
    assert override() == {"phase": "locked", "epsilon": 0.25}
    expect(visitor.fact("Epsilon")).to_have_text("0.25, pinned")
    visitor.button("Unlock").click()
    expect(visitor.button("Lock")).to_be_visible()
    assert override() == {"epsilon": 0.25}


def test_unlock_holds_against_the_strategys_own_lock(visitor, client, start, surrogate_file, tmp_path):
    pixels, labels = sample_images(12)
    np.savez(tmp_path / "numbered.npz", images=pixels, labels=labels)
    dataset = client.upload_dataset(tmp_path / "numbered.npz")
    options = {
        "strategy": "lock-and-ram",
        "eight_bit": True,
        "surrogate_ids": [client.add_surrogate(surrogate_file).id],
    }
    locking = start("Locking", rounds=32, dataset_id=dataset.id, **options)
    position = next(client.images(locking.id, phase="locked", fooled=True)).position
    visitor.sign_in(at=f"/campaigns/{locking.id}/images/{position}")
    expect(visitor.fact("Locked by")).to_have_text("The lock-and-ram strategy")
    goes_on = locking.rounds_spent < locking.rounds
    visitor.button("Unlock").click()
    if goes_on:
        visitor.submit("Unlock and go on")
    expect(visitor.button("Lock")).to_be_visible()
    client.extend(locking.id, 34)
    assert client.wait(locking.id).rounds_spent > locking.rounds_spent
    assert list(client.images(locking.id))[position].phase == "refine"

    names = visitor.page.locator(".tile strong")
    visitor.open(f"/campaigns/{locking.id}?sort=name", "Locking")
    expect(names).to_have_text([f"Image {number}" for number in range(12)])
    visitor.page.get_by_label("Search images").fill("Image 5")
    expect(names).to_have_text(["Image 5"])


def test_a_refused_submission_offers_to_stop_submitting(visitor, client, start, target):
    target.submit_script.extend([lambda _: (400, {"detail": "closed"})] * 20)
    refused = start("Refused", rounds=8)
    target.submit_script.clear()
    visitor.sign_in(at=f"/campaigns/{refused.id}")
    notice = visitor.main.locator(".notice", has_text="did not take a submission")
    notice.get_by_role("button", name="Turn submissions off").click()
    expect(notice).to_have_count(0)
    assert not client.campaign(refused.id).submits


def test_labels_that_do_not_fit_can_be_trusted(visitor, client, start, tmp_path):
    pixels, labels = sample_images(12)
    np.savez(tmp_path / "shifted.npz", images=pixels, labels=np.where(np.arange(12), (labels + 2) % 4, labels))
    failed = start("Shifted", rounds=2, dataset_id=client.upload_dataset(tmp_path / "shifted.npz").id)
    visitor.sign_in(at=f"/campaigns/{failed.id}")
    expect(visitor.main.get_by_role("alert")).to_contain_text("near chance")
    visitor.button("Trust the labels and go on").click()
    visitor.sees("Verdict")


def test_updates_leave_focus_text_and_pictures_alone(visitor, client, start):
    page, short = visitor.page, start("Short", rounds=1)
    visitor.sign_in(at=f"/campaigns/{short.id}")
    search = page.get_by_label("Search images")
    search.press_sequentially(">1")
    expect(page.locator(".tile")).to_have_count(10)
    picture = page.locator(".tile img").first.element_handle()
    client.extend(short.id, 2)
    expect(visitor.stat("Spent, in rounds")).to_have_text("2 / 2")
    page.keyboard.type("0")
    expect(search).to_have_value(">10")
    expect(page.locator(".tile")).to_have_count(1)
    assert picture.evaluate("picture => picture.isConnected")

    visitor.menu("More")
    visitor.button("Change the budget").click()
    visitor.fill({"Rounds": "77"})
    visitor.waits_for_two_updates("/images?")
    expect(visitor.dialog.get_by_label("Rounds")).to_have_value("77")
    expect(visitor.dialog.get_by_label("Rounds")).to_be_focused()


def test_two_campaigns_of_one_name_are_compared_and_one_is_deleted(visitor, client, start, target):
    # The mock's made-up score for a submission would have the examples asked again, in whichever round it arrives.
    target.submit_script.extend([lambda reply: {}] * 28)
    old, new = start("Twin", rounds=14), start("Twin", rounds=14)
    target.submit_script.clear()
    visitor.sign_in(at=f"/campaigns/{old.id}")
    visitor.menu("More")
    visitor.follow("Compare with another")
    visitor.page.get_by_label("New campaign").select_option(f"Twin (#{new.id})")
    curves = visitor.main.locator(".chart").first
    expect(curves.locator("path.line")).to_have_count(2)
    expect(curves.locator(".key")).to_have_text([f"Twin (#{old.id})", f"Twin (#{new.id})"])
    expect(visitor.main.get_by_label("Paired result").locator(".badge")).to_have_text("same")

    visitor.follow("Twin")
    visitor.menu("More")
    visitor.button("Delete").click()
    visitor.submit("Delete")
    visitor.sees("Campaigns")
    visitor.open(f"/campaigns/{old.id}", "Not found")
    visitor.excuse("404")

    visitor.open(f"/audit?campaign_id={old.id}&action=query", "Audit log")
    expect(visitor.row("Round 2")).to_contain_text("Twin (deleted)")
    visitor.row("Round 2").get_by_role("button").click()
    with visitor.page.expect_download() as reply:
        visitor.follow("Download (HTTP 200)")
    assert "logits" in reply.value.path().read_text()
    visitor.press("Close")
    visitor.follow("Who did what")
    expect(visitor.row("Deleted: Twin")).to_contain_text("admin")
    expect(visitor.main.locator("table a")).to_have_count(0)

    visitor.button("Disk space").click()
    visitor.dialog.get_by_role("button", name="Prune").click()
    expect(visitor.dialog).to_contain_text("Pruned the replies to")
    visitor.press("Close")
    visitor.follow("Calls")
    visitor.row("Round 2").first.get_by_role("button").click()
    expect(visitor.fact("Reply")).to_contain_text("pruned")


def test_the_target_form_has_every_setting_and_keeps_them_after_an_error(visitor, client, target):
    visitor.sign_in(at="/targets")
    visitor.button("Register a target").click()

    def offered():
        return set(visitor.dialog.locator("[name]").evaluate_all("fields => fields.map(field => field.name)"))

    seen = set()
    for protocol in PROTOCOLS:
        visitor.fill({"Protocol": protocol})
        seen |= offered()
    assert seen == set(NewTarget.model_fields) - LEARNT | {"names_file"}
    visitor.fill({"Name": "Served", "Protocol": "oip", "Address": target.url, "Model": "net"})
    visitor.fill({"Layout": "nhwc", "Mean": "0.4, 0.5 0.6", "Standard deviation": "0", "Class names": "a cat\n\ndog\n"})
    visitor.button("Register").click()
    expect(visitor.problem("Standard deviation")).to_have_text("Standard deviation must be above 0.")
    visitor.excuse("422")
    visitor.fill({"Standard deviation": "0.2"})
    visitor.submit("Register")
    (served,) = client.targets(search="Served")
    assert served.spec.model_dump(exclude_defaults=True, exclude={"url"}) == {
        "protocol": "oip",
        "model": "net",
        "layout": "nhwc",
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2],
        "class_names": ["a cat", "dog"],
    }

    visitor.button("Edit").click()
    visitor.fill({"Protocol": "raw", "Class names": "imagenet", "Rate": "5/s", "Headers": "X-Team: vision"})
    visitor.submit("Save")
    (served,) = client.targets(search="Served")
    assert (served.spec.protocol, served.spec.query_every, len(served.spec.class_names)) == ("raw", 0, 1000)


def test_a_new_option_gets_a_field_with_no_change_to_the_dashboard(visitor, campaign):
    def with_an_option(route):
        description = route.fetch().json()
        option = {"type": "integer", "default": 3, "description": "How often to try"}
        description["components"]["schemas"]["NewCampaign"]["properties"]["fresh_starts"] = option
        route.fulfill(json=description)

    visitor.page.route("**/openapi.json", with_an_option)
    visitor.sign_in()
    open_campaign_form(visitor, campaign)
    with visitor.page.expect_request(lambda request: "fresh_starts" in (request.post_data or "")) as sent:
        visitor.fill({"Fresh starts": "5"})
    assert sent.value.post_data_json["fresh_starts"] == 5
    expect(visitor.dialog.get_by_role("alert")).to_contain_text("Unknown key")
    visitor.excuse("422")


def open_campaign_form(visitor, like):
    visitor.button("New campaign").click()
    visitor.fill({"Data set": str(like.dataset_id), "Target": str(like.target_id), "Rounds": "1", "Strategy": "random"})


@pytest.mark.parametrize(
    ("typed", "goal"),
    [("two", "two"), ("3", 3), ("1, 2 " * (IMAGES // 2), [1, 2] * (IMAGES // 2))],
    ids=["name", "number", "each"],
)
def test_a_goal_is_a_name_a_number_or_one_for_each_image(visitor, client, campaign, typed, goal):
    visitor.sign_in()
    open_campaign_form(visitor, campaign)
    visitor.fill({"Success is": "goal", "Goal": typed})
    visitor.submit("Start campaign")
    assert client.campaign(int(visitor.page.url.rpartition("/")[2])).options.goal == goal


def test_an_uploaded_surrogate_joins_a_campaign(visitor, client, campaign, surrogate_file, tmp_path):
    path = shutil.copy(surrogate_file, tmp_path / "small.safetensors")
    visitor.sign_in(at="/surrogates")
    visitor.button("Upload a file").click()
    visitor.dialog.get_by_label("File", exact=True).set_input_files(path)
    visitor.submit("Upload")
    expect(visitor.row(path.name)).to_contain_text("ready")
    visitor.follow("Campaigns")
    open_campaign_form(visitor, campaign)
    visitor.dialog.get_by_label(path.name).check()
    visitor.submit("Start campaign")
    assert client.campaign(next(client.campaigns()).id).surrogate_ids == [next(client.surrogates()).id]


def test_a_bad_upload_says_why_on_its_row_and_its_job(visitor, campaign):
    visitor.sign_in(at="/datasets")
    visitor.button("Upload images").click()
    visitor.dialog.get_by_label("File", exact=True).set_input_files(
        {"name": "bad.pt", "mimeType": "text/plain", "buffer": b"no"}
    )
    visitor.submit("Upload")
    visitor.follow("Data sets")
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
    visitor.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visitor.press("Copy")
    expect(visitor.dialog.get_by_role("status")).to_have_text("Copied to the clipboard.")
    assert visitor.page.evaluate("navigator.clipboard.readText()") == token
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
    expect(visitor.row("alive").first).to_be_visible()
    visitor.excuse("ERR_INTERNET_DISCONNECTED")


def test_a_figure_reads_the_same_on_a_page_and_in_a_report(visitor):
    generator = np.random.default_rng(0)
    shares = [part / whole for whole in (16, 80, 400, 2000) for part in range(whole + 1)]
    values = [*shares, *(10 ** generator.uniform(-7, 6, 500)).tolist(), 12345.0, 0.00012345]
    visitor.sign_in()
    written = "([name, values]) => import('./dashboard/core/format.js').then(formats => values.map(formats[name]))"
    assert visitor.page.evaluate(written, ["percent", shares]) == [*map(figures.percent, shares)]
    assert visitor.page.evaluate(written, ["figure", values]) == [*map(figures.figure, values)]


def test_the_chosen_theme_outlasts_a_reload(visitor):
    visitor.sign_in()
    visitor.button("Switch theme").click()
    visitor.page.reload()
    expect(visitor.page.locator("html")).to_have_css("color-scheme", "dark")
