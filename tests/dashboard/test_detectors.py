"""An annotated upload, a detector behind an API, and the pages that show them."""

import shutil

from playwright.sync_api import expect

from redloop.client import NewCampaign, NewTarget
from support.detection import find_shapes, write_scenes
from support.endpoint import Endpoint, decoded


def test_a_detectors_pages_show_its_map_and_its_boxes(visitor, client, tmp_path):
    write_scenes(tmp_path / "scenes")
    upload = shutil.make_archive(tmp_path / "scenes", "zip", tmp_path / "scenes")
    dataset = client.upload_dataset(upload, annotations="instances.json")
    with Endpoint(lambda heard: find_shapes(decoded(heard.picture))) as endpoint:
        target = NewTarget(name="shapes", url=endpoint.url, protocol="upload", output="boxes", rate="500/s")
        ids = {"dataset_id": dataset.id, "target_id": client.create_target(target).id}
        campaign = client.wait(
            client.create_campaign(NewCampaign(**ids, confidence=0.5, strategy="random", rounds=10)).id
        )

    visitor.sign_in(at=f"/campaigns/{campaign.id}")
    expect(visitor.stat("mAP clean")).to_have_text("100%")
    expect(visitor.stat("mAP on the examples")).to_contain_text("≤")
    visitor.open(f"/campaigns/{campaign.id}/images/0", "0.png")
    expect(visitor.fact("Outcome")).to_have_text("missed")
    for title in ("Original", "Best example"):
        picture = visitor.main.get_by_alt_text(title)
        expect(picture).to_have_js_property("naturalWidth", 96)
        address = picture.evaluate("picture => picture.src")
        drawn, plain = (visitor.page.request.get(each).body() for each in (address, address.replace("drawn=true", "")))
        assert (decoded(drawn) != decoded(plain)).mean() > 0.01
