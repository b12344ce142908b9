import csv
import json
import shutil

import pytest

from support.driving import redloop
from support.pictures import write_data_set
from support.target import KEY


@pytest.fixture
def command(tmp_path):
    return lambda *words: redloop(*words, home=tmp_path / "home", cwd=tmp_path, target_key=KEY)


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_watermarks_from_training_to_submission(command, mock, tmp_path):
    truths = write_data_set(tmp_path / "data")
    trained = command(
        "watermark", "train", shutil.make_archive(tmp_path / "data", "zip", tmp_path, "data"), "--out", "m"
    )
    assert trained.returncode == 0, trained.stderr
    for name, label in truths.items():
        (tmp_path / "data/val" / label / name).write_bytes((tmp_path / "data/test" / name).read_bytes())
    evaluated = command("watermark", "evaluate", "m", "data", "--out", "figures.json")
    assert evaluated.returncode == 0 and "which training saw" in evaluated.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["auc"] > 0.9 and figures["images"] == len(truths)

    predicted = command("watermark", "predict", "m", "data/test", "--out", "scores.csv")
    assert predicted.returncode == 1
    assert "broken.png" in predicted.stderr
    scores = {row["image_name"]: float(row["score"]) for row in rows(tmp_path / "scores.csv")}
    assert set(scores) == {f"'{name}" if name[0] == "=" else name for name in truths}
    assert sorted(sorted(scores, key=scores.get)[:2]) == [name for name in truths if truths[name] == "clean"]

    for _ in range(2):
        sent = command("submit", "scores.csv", "--target", mock.url, "--task", "task", "--submit-every", "5s")
        assert "scored it 0.25" in sent.stdout
    assert mock.shortest_gap(mock.submissions) >= 5
    assert {line.split(",")[0] for line in mock.tables[0].splitlines()} == {"image_name", *truths}
    refused = command("submit", "figures.json", "--target", mock.url, "--task", "task")
    assert (refused.returncode, len(mock.tables)) == (2, 2)


def test_attribution_with_extra_images_of_one_class(command, tmp_path):
    truths = write_data_set(tmp_path / "data")
    (tmp_path / "data/test/broken.png").unlink()
    shutil.copytree(tmp_path / "data/train/rows", tmp_path / "extra/rows")
    trained = command("attribution", "train", "data", "--out", "m", "--backbone", "scratch", "--extra", "extra")
    assert trained.returncode == 0, trained.stderr
    assert not [path for path in (tmp_path / "home/checkpoints").rglob("*") if path.is_file()]
    assert command("attribution", "predict", "m", "data").returncode == 0
    labels = {row["image_name"].lstrip("'"): row["label"].lstrip("'") for row in rows(tmp_path / "labels.csv")}
    assert labels.keys() == truths.keys()
    assert sum(labels[name] == truths[name] for name in truths) >= 4
    wrong_kind = command("watermark", "predict", "m", "data")
    assert (wrong_kind.returncode, wrong_kind.stderr) == (2, "error: m is a model for attribution, not for watermark\n")
