"""The Python call."""

import asyncio
import io
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import redloop
from support.driving import wait_for
from support.pictures_server import Pooled
from support.target import KEY, fine, logits_of, sample_images, score_of

PIXELS, LABELS = sample_images()
LEVELS = np.uint8(np.rint(255 * PIXELS)).transpose(0, 2, 3, 1)


def test_importing_the_package_loads_nothing_and_its_names_load_no_torch():
    code = "import sys, redloop; assert not {'numpy', 'pydantic'} & {*sys.modules}"
    code += "; redloop.audit, redloop.Client; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_function_is_audited_inside_an_event_loop_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    threads = set(threading.enumerate())

    async def cell():
        return redloop.audit(logits_of, PIXELS, LABELS, rounds=9, strategy="random")

    result = asyncio.run(cell())
    fooled = np.array([row["fooled"] for row in result.table])
    assert 0 < result.fooled == fooled.sum() == (logits_of(result.examples).argmax(1) != LABELS).sum()
    submission = np.load(io.BytesIO(result.files["submission.npz"]))["images"]
    assert result.score == pytest.approx(score_of(submission, PIXELS, LABELS))
    assert np.array_equal(submission[fooled], result.examples[fooled])
    assert [row["label"] for row in result.table] == LABELS.tolist()
    assert result.verdict.sentences[0] in repr(result)
    assert result._repr_html_().count("<") == 2
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith("torch")] == []
    wait_for(lambda: set(threading.enumerate()) <= threads)


@pytest.mark.parametrize("form", ["tensors", "uint8", "list of arrays", "pictures", "files", "pt"])
def test_images_in_any_form_reach_the_model_alike(form, tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(8)]
    for levels, file in zip(LEVELS, files, strict=True):
        Image.fromarray(levels).save(file)
    torch.save({"images": torch.tensor(PIXELS), "labels": torch.tensor(LABELS)}, tmp_path / "images.pt")
    images, labels = {
        "tensors": (torch.tensor(PIXELS, requires_grad=True), torch.tensor(LABELS)),
        "uint8": (LEVELS, np.eye(4)[LABELS]),
        "list of arrays": (list(PIXELS), list(torch.tensor(LABELS))),
        "pictures": ([Image.open(file) for file in files], LABELS.tolist()),
        "files": (files, np.array(["a", "b", "c", "d"], object)[LABELS]),
        "pt": (tmp_path / "images.pt", None),
    }[form]
    result = redloop.audit(Pooled(), images, labels, rounds=1, class_names=list("abcd"))
    assert result.clean_accuracy == 1
    assert [row["label_name"] for row in result.table] == ["abcd"[label] for label in LABELS]
    assert np.array_equal(result.examples, PIXELS)


def test_a_module_is_left_as_it_was():
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm2d(3), Pooled()).train()
    random_state = torch.get_rng_state()
    assert redloop.audit(model, PIXELS, strategy="white-box", effort=0.05).fooled
    assert all(module.training for module in model.modules())
    assert all(each.requires_grad and each.grad is None for each in model.parameters())
    assert model[1].num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), random_state)


def test_an_endpoints_cooldown_holds_across_calls(mock):
    for name in ("first", "second"):
        redloop.audit(mock.url, PIXELS, LABELS, task="task", key=KEY, query_every=1, submit=False, rounds=1, name=name)
    with pytest.warns(match="not asked again"):
        redloop.audit(mock.url, PIXELS, LABELS, task="task", key=KEY, query_every=1, submit=False, rounds=1, name=name)
    assert len(mock.queries) == 2
    assert mock.shortest_gap() >= 1


def test_an_outage_is_no_result(mock):
    mock.script.extend([fine, *[lambda _: (503, {})] * 9])
    with pytest.raises(redloop.RedloopError, match="paused"):
        redloop.audit(mock.url, PIXELS, task="task", key=KEY, query_every=0, submit=False, rounds=3, strategy="random")


@pytest.mark.parametrize(
    ("model", "images", "options", "cause"),
    [
        (logits_of, PIXELS, {"round": 3}, "did you mean 'rounds'"),
        (logits_of, PIXELS * 255, {}, "divide by 255"),
        (logits_of, PIXELS, {"labels": [1, 2]}, "there are 8 images"),
        (logits_of, None, {}, "must be an array"),
        (logits_of, [], {}, "no images"),
        (logits_of, PIXELS, {"strategy": "white-box"}, "needs the target's gradients"),
        (lambda images: 1 / 0, PIXELS, {}, "division by zero"),
        (3, PIXELS, {}, "give a function"),
    ],
)
def test_bad_input_names_its_cause(model, images, options, cause):
    with pytest.raises(redloop.RedloopError, match=cause):
        redloop.audit(model, images, **options)
