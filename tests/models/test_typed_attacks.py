"""The searches for embeddings and detectors, on tiny random networks."""

import json

import numpy as np
import pytest
import timm
import torch
from torchvision.transforms.functional import center_crop, resize

from redloop.protocols import read_reply
from redloop.schemas.targets import TargetSpec
from redloop_models.backbones import catalogue
from redloop_models.core.allowance import Allowance
from redloop_models.core.history import Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.pictures import Medium
from redloop_models.core.random_search import RandomSearch
from redloop_models.core.target_types import CriterionOptions
from redloop_models.core.threat_models import DISTANCES
from redloop_models.strategies.learned import Learned
from redloop_models.surrogates.pretrained import from_timm

SHAPE = (3, 130, 170)
PHOTO = (
    resize(torch.rand(3, 9, 9, generator=torch.Generator().manual_seed(0)), SHAPE[1:]).mul(200).add(25).round() / 255
)
BOXES = [(20, 30, 60, 70), (110, 70, 150, 110)]


def network(classes):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=classes, zero_init_last=False).eval()
    return from_timm("tiny", model)


def attack(strategy, output, goal, reply, norm="l2"):
    criterion = CriterionOptions(**goal).criterion
    task = Task(criterion=criterion, threat_model=DISTANCES[norm], medium=Medium(eight_bit=True), shapes=[SHAPE])
    campaign = LocalCampaign(strategy, task, [PHOTO.numpy()], Allowance(width=1, per_request=1, rounds=None, budget=20))
    spec = TargetSpec(url="http://127.0.0.1:1", protocol="raw", output=output)

    def ask(pixels):
        body = json.dumps(reply(torch.from_numpy(pixels))).encode()
        return read_reply(spec, body, [0], campaign.history.space)

    *_, history = campaign.run(ask)
    return history


@pytest.mark.parametrize("classes", [0, 12], ids=["its backbone", "a classifier"])
def test_an_embedding_is_moved_by_much_less_than_noise_needs(classes, monkeypatch):
    monkeypatch.setenv(catalogue.VARIABLE, "none")
    backbone = network(0)

    def embedding(pixels):
        return backbone(center_crop(resize(pixels, [182]), [160]))[0]

    found, noise = (
        attack(strategy, "embedding", {"similarity": 0.999}, lambda pixels: embedding(pixels).tolist())
        for strategy in (Learned(surrogates=[network(classes)], device="cpu"), RandomSearch())
    )
    assert torch.cosine_similarity(embedding(PHOTO[None]), embedding(torch.tensor(found.example(0))[None]), 0) < 0.999
    assert found.score < noise.score / (1.5 if classes else 3)


@pytest.mark.parametrize(("goal", "norm"), [("surest", "l2"), ("every", "linf")])
def test_objects_are_hidden_by_a_change_around_them(goal, norm):
    surrogate = network(12)

    def strengths(pixels):
        maps = surrogate.body.network.forward_intermediates(
            (pixels - surrogate.mean) / surrogate.deviation, indices=[-2], intermediates_only=True
        )[0][0]
        maps = maps - maps.mean((1, 2), keepdim=True)
        return [
            maps[:, top // 16 : bottom // 16 + 1, left // 16 : right // 16 + 1] for left, top, right, bottom in BOXES
        ]

    def detect(pixels):
        kept = [
            float((own * clean).sum() / clean.square().sum())
            for own, clean in zip(strengths(pixels), cleans, strict=True)
        ]
        return [
            {"label": "fox", "score": (0.9 - 0.1 * place) / (1 + np.exp(20 * (0.85 - share))), "xyxy": box}
            for place, (share, box) in enumerate(zip(kept, BOXES, strict=True))
        ]

    cleans, options = strengths(PHOTO[None]), {"confidence": 0.5, "object_goal": goal}
    found, noise = (
        attack(strategy, "boxes", options, detect, norm)
        for strategy in (Learned(surrogates=[surrogate], device="cpu"), RandomSearch())
    )
    scores = [each["score"] for each in detect(torch.tensor(found.example(0))[None])]
    assert [score < 0.5 for score in scores] == [True, goal == "every"]
    assert found.score < noise.score / 2
    assert goal == "every" or np.array_equal(found.example(0)[..., 100:], PHOTO.numpy()[..., 100:])


def test_an_object_gets_a_wrong_label_by_imitating_another():
    surrogate = network(12)

    def signatures(pixels):
        (maps,) = surrogate.body.network.forward_intermediates(
            (pixels - surrogate.mean) / surrogate.deviation, indices=[-2], intermediates_only=True
        )
        return [maps[0, :, b // 16 : d // 16 + 1, a // 16 : c // 16 + 1].mean((1, 2)) for a, b, c, d in BOXES]

    def detect(pixels):
        """The fox becomes a hen once its features have gone a fifth of the way to the hen's."""
        way = float((signatures(pixels)[0] - fox) @ (hen - fox) / (hen - fox).square().sum())
        share = 1 / (1 + np.exp(15 * (way - 0.2)))
        first = {"label": "fox" if share > 0.5 else "hen", "score": max(share, 1 - share), "xyxy": BOXES[0]}
        return [first, {"label": "hen", "score": 0.8, "xyxy": BOXES[1]}]

    (fox, hen), options = signatures(PHOTO[None]), {"confidence": 0.5, "object_goal": "relabel"}
    found, noise = (
        attack(strategy, "boxes", options, detect)
        for strategy in (Learned(surrogates=[surrogate], device="cpu"), RandomSearch())
    )
    assert detect(torch.tensor(found.example(0))[None])[0]["label"] == "hen"
    assert found.score < min(noise.score / 2, 0.02)
