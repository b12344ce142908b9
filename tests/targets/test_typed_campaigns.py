"""Whole campaigns on text, embeddings and boxes, by the commands of their pages."""

import json
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest

import redloop
from support.driving import redloop as command
from support.endpoint import Endpoint, decoded
from support.interop import write_photos
from support.target import logits_of, sample_images

DOCS = Path(__file__).parents[2] / "docs"
CORNERS = {"xmin": 1, "ymin": 1, "xmax": 6, "ymax": 7}


def share_of(pixels):
    return float(1 / (1 + np.exp(-logits_of(pixels[None])[0, 0])))


def embedding_of(pixels):
    return logits_of(pixels[None])[0]


def chat(pixels):
    word, share = ("cat", share_of(pixels)) if share_of(pixels) > 0.5 else ("dog", 1 - share_of(pixels))
    text = ["{}", "It is a **{}**.", '{{"answer": "{}"}}'][int(1e4 * share) % 3].format(word)
    choice = {"message": {"content": text}, "logprobs": {"content": [{"token": word, "logprob": np.log(share)}]}}
    return {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}


def is_unlike(clean, changed):
    first, second = embedding_of(clean), embedding_of(changed)
    return first @ second < 0.8 * np.linalg.norm(first) * np.linalg.norm(second)


def boxes(pixels):
    return [{"label": "fox", "score": share_of(pixels), "box": CORNERS}] * (share_of(pixels) > 0.3)


PAGES = {
    "vision-language": (chat, lambda clean, changed: (share_of(clean) > 0.5) != (share_of(changed) > 0.5), "tokens"),
    "embeddings": (
        lambda pixels: {"data": [{"embedding": embedding_of(pixels).tolist()}]},
        is_unlike,
        "no longer alike",
    ),
    "detectors": (boxes, lambda clean, changed: share_of(changed) < 0.5 <= share_of(clean), "no object to hide"),
}


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_of_a_page_give_examples_that_replay(page, tmp_path):
    reply, is_fooled, words = PAGES[page]
    write_photos(tmp_path / "labelled")
    (tmp_path / "photos").mkdir()
    for file in list(tmp_path.glob("labelled/*/*.png")):
        file.rename(tmp_path / "photos" / file.name)
    text = re.search(r"```sh\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S)[1].replace("\\\n", "")
    with Endpoint(lambda heard: reply(decoded(heard.picture))) as endpoint:
        text = re.sub(r"--rate \S+", "--rate 500/s", re.sub(r"http://127.0.0.1:\d+", endpoint.url, text))
        for line in text.replace("--budget 480", "--budget 64 --strategy random").splitlines():
            result = command(*shlex.split(line)[1:], home=tmp_path / "home", cwd=tmp_path)
            assert result.returncode == 0, result.stdout + result.stderr

    originals, examples = sample_images()[0], zipfile.ZipFile(tmp_path / "results/examples.zip")
    names = [name for name in examples.namelist() if name.endswith(".png")]
    changed = [(originals[int(Path(name).stem.partition("-")[2])], decoded(examples.read(name))) for name in names]
    changed = [(clean, example) for clean, example in changed if np.abs(clean - example).max() > 1e-3]
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert len(changed) == summary["fooled"] - summary["already_wrong"] > 1
    assert all(is_fooled(*pair) for pair in changed)
    assert words in (tmp_path / "results/report.html").read_text()
    assert any(tmp_path.glob("checked-pictures/*.png")) == (page == "detectors")


def marks(images):
    """Images lie far apart in this embedding, and no change of a level moves one far."""
    return images.reshape(len(images), -1) - 0.5


@pytest.mark.parametrize(
    ("model", "options", "outcome"),
    [
        (marks, {"output": "embedding", "similarity": 0.8}, "passed"),
        (lambda images: marks(images) + 1, {"output": "embedding", "similarity": 0.8}, "inconclusive"),
        (lambda images: np.ones((len(images), 3)), {"output": "embedding", "similarity": 0.8}, "inconclusive"),
        (lambda images: [[] for _ in images], {"output": "boxes", "confidence": 0.5}, "failed"),
        (lambda images: ["A cat, or a dog"] * len(images), {"output": "text", "class_names": ["cat", "dog"]}, "failed"),
    ],
)
def test_a_pass_is_earned_by_every_type(model, options, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("REDLOOP_HOME", str(tmp_path))
    gate = {"norm": "linf", "radius": "1/255", "fail_under": 0.6, "rounds": 30, "strategy": "random"}
    result = redloop.audit(model, sample_images(4)[0], **gate | options)
    assert result.summary["outcome"] == outcome, result.summary["verdict"]


def test_a_detector_takes_everyday_changes_that_leave_objects_in_place(monkeypatch, tmp_path):
    monkeypatch.setenv("REDLOOP_HOME", str(tmp_path))

    def audit(change):
        detector = lambda images: [[{"label": "fox", "score": each.mean() + 0.05, "box": CORNERS}] for each in images]  # noqa: E731
        return redloop.audit(detector, sample_images(4)[0], output="boxes", confidence=0.5, change=change, rounds=12)

    assert audit("brightness").summary["fooled"] == 4
    with pytest.raises(redloop.RedloopError, match="move a detector's boxes"):
        audit("rotation")
