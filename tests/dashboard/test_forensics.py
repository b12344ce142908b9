import shutil

import pytest
from playwright.sync_api import expect

from redloop.client import NewTarget
from support.pictures import write_data_set
from support.target import KEY


@pytest.mark.parametrize(
    ("task", "options", "figure"),
    [("watermark", {}, "ROC"), ("attribution", {"Backbone": "scratch", "Epochs": "6"}, "Confusion matrix")],
)
def test_from_upload_to_submission(visitor, client, mock, tmp_path, task, options, figure):
    write_data_set(tmp_path / "data")
    client.create_target(NewTarget(name="judge", url=mock.url, task="task", key=KEY))
    visitor.sign_in(at="/evaluations")
    visitor.button("Upload a file").click()
    visitor.dialog.get_by_label("File", exact=True).set_input_files(
        shutil.make_archive(tmp_path / task, "zip", tmp_path / "data")
    )
    visitor.submit("Upload")

    pictures = {"Pictures": str(next(client.files()).id)}
    for verb, fields in (("train", options), ("evaluate", {})):
        visitor.open("/evaluations", "Evaluations")
        visitor.button("Start a job").click()
        visitor.fill({"Job": f"{task}-{verb}"} | pictures | fields)
        if verb == "evaluate":  # of all the zips, only this task's model is offered
            expect(visitor.dialog.get_by_label("Model").locator("option")).to_have_count(2)
        visitor.submit("Start")
        visitor.sees(figure)
    expect(visitor.main.locator(".tile")).to_have_count(48)
    visitor.main.get_by_label("Search images").fill("=columns")
    expect(visitor.main.locator(".tile")).to_have_count(16)

    visitor.main.get_by_role("button", name="Submit").click()
    visitor.submit("Submit")
    visitor.sees("Audit log")
    assert len(mock.tables[0].splitlines()) == 1 + 48
