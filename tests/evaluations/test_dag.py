import json
import shutil
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import box_iou
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

from redloop.errors import BadInput
from redloop.schemas.evaluations import DagOptions
from redloop_models.detection import Detr, FasterRcnn, open_scenes
from redloop_models.detection.classes import match_classes
from redloop_models.detection.dag import METHODS, WrongLabels, find_targets
from redloop_models.detection.interface import Boxes, Proposals
from redloop_models.supervision import Supervisor
from redloop_workers.evaluations import run_dag
from support.detection import CATEGORIES, SIDE, small_network, write_scenes
from support.driving import redloop


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path)


@pytest.fixture(scope="module")
def detector(detector_file):
    return FasterRcnn.from_weights(detector_file, SIDE)


def pixels_of(path):
    return torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)


def rewrite(annotations, change):
    coco = json.loads(annotations.read_text())
    change(coco)
    annotations.write_text(json.dumps(coco))


def figures_by_hand(weights, folder, annotations):
    """With torchvision and pycocotools alone."""
    network, truths, results = small_network().eval(), COCO(annotations), []
    network.load_state_dict(torch.load(weights))
    for each in truths.dataset["annotations"]:
        each["id"] += 1
    truths.createIndex()
    for image in truths.dataset["images"]:
        (found,) = network([pixels_of(folder / image["file_name"]) / 255])
        for (left, top, right, bottom), label, score in zip(
            *(found[key].tolist() for key in ("boxes", "labels", "scores")), strict=True
        ):
            box = {"category_id": list(CATEGORIES)[label - 1], "bbox": [left, top, right - left, bottom - top]}
            results.append(box | {"image_id": image["id"], "score": score})
    evaluator = COCOeval(truths, truths.loadRes(results), "bbox")
    for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
        step()
    recall = evaluator.eval["recall"][7, :, 0, 2]
    return evaluator.stats[0], recall[recall >= 0].mean()


def test_the_command_breaks_a_detector_that_really_detects(scenes, detector_file, tmp_path):
    images, annotations = scenes
    arguments = [
        "--annotations",
        annotations,
        "--model",
        detector_file,
        "--size",
        SIDE,
        "--steps",
        500,
        "--out",
        tmp_path / "out",
    ]
    done = redloop("dag", images, *arguments, home=tmp_path / "home")
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["map_clean"] > 0.3
    assert summary["recall_clean"]["0.5"] > 0.6
    assert summary["map_adversarial"] <= summary["map_clean"] / 10
    for version, folder in (("clean", images), ("adversarial", tmp_path / "out/adversarial")):
        own = summary[f"map_{version}"], summary[f"recall_{version}"]["0.85"]
        assert own == pytest.approx(figures_by_hand(detector_file, folder, annotations), abs=1e-6)
    assert sum(row["boxes"] for row in summary["by_class"]) == 4
    assert [row["steps"] > 0 for row in summary["by_image"]] == [True, True, False]
    assert pixels_of(images / "2.png").equal(pixels_of(tmp_path / "out/adversarial/2.png"))
    assert {row["image_id"] for row in json.loads((tmp_path / "out/detections_clean.json").read_text())} >= {100, 101}
    report = (tmp_path / "out/report.html").read_text()
    assert report.count('src="data:image/jpeg') == 2
    assert "<img src=x>" not in report


@pytest.mark.parametrize("method", METHODS)
def test_a_chosen_label_is_given(scenes, detector, tmp_path, method):
    summary = run_dag(*scenes, detector, tmp_path / "out", DagOptions(method=method, label="Blue", limit=1))
    found = detector.detect(pixels_of(tmp_path / "out/adversarial/0.png"))
    with open_scenes(*scenes) as data:
        objects = match_classes(detector, data).objects(data.scenes[0])
    assert summary["map_adversarial"] < summary["map_clean"]
    assert objects.classes.tolist() == [2, 1]
    for corners in objects.corners:
        over_it = box_iou(found.corners, corners[None])[:, 0] > 0.1
        assert found.classes[over_it][0] == 3


def test_the_papers_step_is_the_gradient_over_its_largest_magnitude(scenes, detector):
    with open_scenes(*scenes) as data:
        image, objects = data.scenes[0].decode() / 255, match_classes(detector, data).objects(data.scenes[0])
    image, device = image.to(detector.device), detector.device
    objects = replace(objects, corners=objects.corners.to(device), classes=objects.classes.to(device))
    labels = WrongLabels(torch.tensor([1, 2, 3], device=device), chosen=0)
    images = [image, *islice(METHODS["paper"](detector, image, objects, labels, torch.Generator()), 3)]
    assert [float((b - a).abs().max()) for a, b in pairwise(images)] == pytest.approx([0.5 / 255] * 3, rel=1e-3)

    proposals = detector.propose(image.requires_grad_())
    targets, owners = find_targets(proposals, objects)
    unfooled = proposals.logits[targets].argmax(1) != 0
    (proposals.logits[targets, 0] - proposals.logits[targets, objects.classes[owners]])[unfooled].sum().backward()
    assert torch.allclose(images[1], image + 0.5 / 255 * image.grad / image.grad.abs().max(), atol=1e-6)
    assert len(proposals.corners) > len(detector._network.rpn(*_rpn_inputs(detector._network, image))[0][0])


def _rpn_inputs(network, image):
    batch, _ = network.transform([image])
    return batch, network.backbone(batch.tensors)


def test_targets_overlap_an_object_and_give_its_class_some_score():
    objects = Boxes(torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]]), torch.tensor([1, 2]), torch.ones(2))
    corners = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 10], [0, 8.9, 10, 10], [0, 9.1, 10, 10], [0, 0, 10, 10]])
    scores = torch.tensor([[0.8, 0.11, 0.09], [0.82, 0.09, 0.09], [0, 1, 0], [0, 1, 0], [0.5, 0, 0.5]])
    targets, owners = find_targets(Proposals(corners, scores.log(), corners), objects)
    assert (targets.tolist(), owners.tolist()) == ([0, 2, 4], [0, 0, 1])


def test_a_wrong_label_is_never_the_true_one():
    truths, generator = torch.tensor([1, 5, 9]).repeat(50), torch.Generator().manual_seed(0)
    drawn = WrongLabels(torch.tensor([1, 5, 9])).draw(truths, 0, generator)
    assert set(zip(truths.tolist(), drawn.tolist(), strict=True)) == {(1, 5), (1, 9), (5, 1), (5, 9), (9, 1), (9, 5)}
    neighbours = torch.tensor([1, 5] * 20)
    assert WrongLabels(torch.tensor([1, 5, 9])).draw(neighbours, 0, generator, absent_first=True).unique().tolist() == [
        9
    ]
    chosen = WrongLabels(torch.tensor([1, 5, 9]), chosen=5).draw(neighbours, 0, generator, absent_first=True)
    assert chosen.tolist() == [5, 9] * 20
    assert WrongLabels(torch.tensor([1])).draw(torch.tensor([1]), 0, generator).tolist() == [0]


def test_a_killed_run_resumes_at_the_next_image(scenes, detector, tmp_path):
    kept, lines, options = {}, [], DagOptions(steps=3)
    supervisor = Supervisor(save=kept.__setitem__, load=kept.get, log=lines.append)

    def die_in_the_second_image(share):
        if share > 0.4:
            raise SystemExit

    with pytest.raises(SystemExit):
        run_dag(*scenes, detector, tmp_path / "out", options, replace(supervisor, progress=die_in_the_second_image))
    resumed = run_dag(*scenes, detector, tmp_path / "out", options, supervisor)
    assert [line.split()[1] for line in lines] == ["0.png:", "1.png:", "2.png:"]
    assert resumed == run_dag(*scenes, detector, tmp_path / "whole", options)


@pytest.mark.parametrize(
    ("classes", "names", "expected"),
    [
        (4, None, {1: 3, 2: 7, 3: 42}),
        (91, None, {3: 3, 7: 7, 42: 42}),
        (4, ["Blue", "N/A", "GREEN"], {1: 42, 3: 7}),
        (6, None, "name them in order"),
        (3, ["cat", "dog"], "are not the annotations'"),
    ],
)
def test_classes_meet_categories_by_name_order_or_id(scenes, detector, monkeypatch, classes, names, expected):
    monkeypatch.setattr(detector, "classes", classes)
    monkeypatch.setattr(detector, "class_names", names)
    with open_scenes(*scenes) as data:
        if isinstance(expected, dict):
            assert match_classes(detector, data).category_of == expected
        else:
            with pytest.raises(ValueError, match=expected):
                match_classes(detector, data)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda coco: coco.pop("categories"), "categories Field required"),
        (lambda coco: coco["annotations"][1].update(bbox=[1, 2, 3]), "annotations.1.bbox"),
        (lambda coco: coco["annotations"][1].update(bbox=[1, 2, -3, 4]), "negative size"),
        (lambda coco: coco["annotations"][0].update(category_id=5), "no category has the id 5"),
        (lambda coco: coco["images"][1].update(id=100), "images share the id 100"),
        (lambda coco: coco["images"][1].update(width=64, height=96), "1.png is 96x64"),
        (lambda coco: coco.update(images=[{"id": 1, "file_name": "other.jpg"}]), "boxes name no image"),
        (lambda coco: [each.update(file_name=f"{each['id']}.jpg") for each in coco["images"]], "none of the pictures"),
        (lambda coco: coco.update(annotations=[]), "nothing to attack"),
    ],
)
def test_bad_annotations_are_named(scenes, detector, tmp_path, change, complaint):
    rewrite(scenes[1], change)
    with pytest.raises(BadInput, match=complaint):
        run_dag(*scenes, detector, tmp_path / "out")


def test_annotations_as_tools_write_them(scenes, tmp_path):
    def loosen(coco):
        coco["images"] = [
            {"id": str(each["id"]), "file_name": f"C:\\val\\{each['file_name']}"} for each in coco["images"]
        ]
        coco["annotations"] = [
            {key: each[key] for key in ("image_id", "category_id", "bbox")} for each in coco["annotations"]
        ]

    images, annotations = scenes
    rewrite(annotations, loosen)
    annotations.write_text(annotations.read_text(), encoding="utf-8-sig")
    (images / "1.png").rename(images / "stranger.png")
    with open_scenes(images, annotations) as data:
        assert [(each.name, len(each.annotations)) for each in data.scenes] == [("0.png", 3), ("2.png", 0)]
        assert "stranger.png" in data.notes[0]


def test_a_checkpoint_of_another_of_torchvisions_architectures_loads(tmp_path):
    torch.manual_seed(0)
    network = detection.fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, num_classes=5, min_size=SIDE).eval()
    torch.save({"model": network.state_dict(), "epoch": 3}, tmp_path / "model.pth")
    picture = torch.randint(256, (3, SIDE, SIDE), dtype=torch.uint8)
    found = FasterRcnn.from_weights(tmp_path / "model.pth", SIDE).detect(picture)
    assert found.scores[0] == pytest.approx(network([picture / 255])[0]["scores"][0].item(), abs=1e-4)
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    with pytest.raises(ValueError, match="not the state dict"):
        FasterRcnn.from_weights(tmp_path / "other.pth")


def test_a_file_of_the_coco_resnet_gives_the_boxes_of_its_published_name(tmp_path, monkeypatch):
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    weights = detection.FasterRCNN(backbone, num_classes=91).state_dict()
    weights["backbone.body.bn1.running_var"].fill_(1e-5)  # where epsilon matters
    weights["backbone.body.bn1.weight"].fill_(1e-3)
    torch.save(weights, tmp_path / "coco.pth")
    monkeypatch.setattr(detection.FasterRCNN_ResNet50_FPN_Weights, "get_state_dict", lambda *_, **__: weights)
    named = FasterRcnn.published("torchvision/fasterrcnn_resnet50_fpn", 32)
    from_file = FasterRcnn.from_weights(tmp_path / "coco.pth", 32)
    image = torch.rand(3, 32, 32, device=named.device)
    expected, found = named.propose(image), from_file.propose(image)
    assert torch.equal(found.corners, expected.corners) and torch.equal(found.logits, expected.logits)


@pytest.fixture
def saved_detr(tmp_path):
    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    sizes = {
        f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in (("layers", 1), ("ffn_dim", 32))
    }
    names = dict(enumerate(["N/A", *CATEGORIES.values()]))
    network = DetrForObjectDetection(
        DetrConfig(backbone_config=backbone, d_model=32, num_queries=12, id2label=names, init_std=0.2, **sizes)
    )
    processor = DetrImageProcessor(size={"shortest_edge": 80, "longest_edge": 133})
    for part in (network, processor):
        part.save_pretrained(tmp_path / "detr")
    return tmp_path / "detr", network.eval(), processor


def test_detr_detects_as_transformers_does_and_proposes_the_same_queries(scenes, saved_detr, tmp_path):
    folder, network, processor = saved_detr
    picture, detr = Image.open(scenes[0] / "0.png"), Detr.from_folder(folder)
    outputs = network(**processor(images=picture, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0, [(SIDE, 96)])
    found, image = detr.detect(pixels_of(picture.filename)), (pixels_of(picture.filename) / 255).requires_grad_()
    proposals = detr.propose(image.to(detr.device))
    assert torch.allclose(found.scores, expected["scores"], atol=1e-4)
    assert torch.allclose(proposals.logits.cpu(), outputs.logits[0], atol=1e-3)
    assert torch.allclose(proposals.corners.cpu(), expected["boxes"], atol=0.01)

    zipped = shutil.move(shutil.make_archive(folder, "zip", folder), tmp_path / "my detr.zip")
    summary = run_dag(*scenes, zipped, tmp_path / "out", DagOptions(steps=2, label="blue"))
    assert (summary["model"], summary["largest_change"]) == ("my detr.zip", 1)


@pytest.mark.parametrize(
    "settings",
    [{"backbone": "local-dir:/etc"}, {"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:a/b"}}],
)
def test_a_detrs_configuration_cannot_name_a_place_to_load_from(saved_detr, settings):
    rewrite(saved_detr[0] / "config.json", lambda config: config.update(settings))
    with pytest.raises(ValueError, match="is not one of timm's"):
        Detr.from_folder(saved_detr[0])
