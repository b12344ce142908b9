"""Detectors against their true objects, and a detector on this machine."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import redloop
from redloop_models.images import read_images
from support.detection import CATEGORIES, find_shapes, write_scenes
from support.endpoint import Endpoint, decoded

PAGE = Path(__file__).parents[2] / "docs/detectors.md"
QUICK = {"output": "boxes", "confidence": 0.5, "strategy": "random", "rounds": 8}


def detector(images):
    return [find_shapes(each) for each in images]


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    monkeypatch.setenv("REDLOOP_HOME", str(tmp_path / "home"))
    images, annotations = write_scenes(tmp_path, 5)
    return images.rename(tmp_path / "photos"), annotations


def coco_figures(annotations, pictures):
    """With pycocotools alone."""
    ids = {name.title(): key for key, name in CATEGORIES.items()}
    results = [
        {
            "image_id": 100 + number,
            "category_id": ids[box["label"]],
            "score": box["score"],
            "bbox": [a, b, c - a, d - b],
        }
        for number, pixels in pictures.items()
        for box in find_shapes(pixels)
        for a, b, c, d in [box["xyxy"]]
    ]
    truth = COCO()
    truth.dataset = json.loads(annotations.read_text()) | {"info": {}}
    for each in truth.dataset["annotations"]:
        each["id"] += 1
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
        step()
    recalls = evaluator.eval["recall"][0, :, 0, -1]
    return evaluator.stats[0], recalls[recalls >= 0].mean()


def test_map_and_recall_are_those_of_the_saved_examples(scenes):
    images, annotations = scenes
    result = redloop.audit(detector, images, annotations=annotations, **QUICK | {"rounds": 12})
    originals = {number: decoded((images / f"{number}.png").read_bytes()) for number in range(5)}
    clean, attacked = result.summary["detections"]
    assert (clean["map"], clean["recall"]) == pytest.approx(coco_figures(annotations, originals))
    assert (attacked["map"], attacked["recall"]) == pytest.approx(
        coco_figures(annotations, dict(enumerate(result.examples)))
    )
    assert attacked["recall"] < 0.6 < clean["recall"]
    assert [row["already_wrong"] for row in result.table] == [False] * 4 + [True]

    again = redloop.replay(result, detector)
    assert again.summary["detections"] == result.summary["detections"]
    with pytest.raises(redloop.RedloopError, match="different annotations"):
        redloop.compare(result, redloop.audit(detector, images, **QUICK | {"rounds": 2}), different_attacks=True)


def test_the_pages_command_gives_map_at_each_radius(scenes, command):
    line = re.search(r"```sh\n([^`]*--annotations.*?)```", PAGE.read_text(), re.S)[1].replace("\\\n", "")
    with Endpoint(lambda heard: find_shapes(decoded(heard.picture))) as endpoint:
        line = re.sub(r"--rate \S+", "--rate 500/s", re.sub(r"http://127.0.0.1:\d+", endpoint.url, line))
        quick = ["--budget", 45, "--strategy", "random", "--radius", "40/255"]
        status, printed = command(*shlex.split(line)[1:], *quick)
    assert status == 0, printed
    clean, near, far = json.loads(Path("results/summary.json").read_text())["detections"]
    assert (near["label"], far["label"]) == ("at 8/255", "at 40/255")
    assert clean["map"] >= near["map"] > far["map"]
    assert "mAP at 8/255: at most" in printed
    assert "True objects" in Path("results/report.html").read_text()


def test_a_box_on_no_true_object_holds_nothing(scenes):
    def with_a_phantom(images):
        return [[{"label": "blue", "score": 0.99, "xyxy": [0, 0, 3, 3]}] for _ in images]

    result = redloop.audit(with_a_phantom, scenes[0], annotations=scenes[1], **QUICK)
    assert result.clean_accuracy == 0
    assert "found in no clean picture, and count as missed" in result.report
    assert "<img src=x>" not in result.report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"annotations": "missing.json"}, "missing.json are not there"),
        ({"output": "embedding", "confidence": None, "similarity": 0.8}, "annotations are for detectors"),
    ],
)
def test_annotations_that_cannot_be_used_are_refused(scenes, options, message):
    with pytest.raises(redloop.RedloopError, match=message):
        redloop.audit(detector, scenes[0], **QUICK | {"annotations": scenes[1]} | options)


def test_an_upload_names_only_its_own_files(scenes, tmp_path):
    images, annotations = scenes
    bare = shutil.make_archive(tmp_path / "bare", "zip", images)
    with pytest.raises(ValueError, match="are not there"):
        read_images(bare, annotations=str(annotations))
    with zipfile.ZipFile(bare, "a") as archive:
        archive.write(annotations, "labels/instances.json")
    read = read_images(bare, annotations="instances.json", size=(48, 48), sample=4)
    whole = read_images(images, annotations=annotations)
    assert read.objects == [whole.objects[whole.names.index(name)] for name in read.names]


def test_a_saved_hugging_face_detector_answers_as_its_pipeline_does(scenes, tmp_path, command):
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor, pipeline

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = YolosConfig(**sizes, num_detection_tokens=3, initializer_range=0.2, id2label={0: "fox", 1: "hen"})
    YolosForObjectDetection(config).save_pretrained(folder := tmp_path / "detector")
    YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(folder)
    served = pipeline("object-detection", str(folder), threshold=0, device="cpu")
    best = max(served(Image.open(scenes[0] / "0.png")), key=lambda box: box["score"])

    status, printed = command("target", "check", scenes[0], "--target", folder)
    assert status == 0, printed
    assert re.search(rf"0\.png +none +{best['label']} {best['score']:.2f}", printed)
    result = redloop.audit(folder, scenes[0], confidence=0.2, strategy="random", rounds=3)
    assert result.summary["answered"] > 5
    assert np.isfinite(result.score)
