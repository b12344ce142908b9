"""Training and prediction, on tiny pictures whose generators leave plain traces."""

import io
import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from redloop_models.forensics.alterations import as_jpeg, rescaled
from redloop_models.forensics.attribution import AutoencoderSource, fitting, predict, summarise, train
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Layout
from redloop_models.forensics.attribution.cascade import Cascade
from redloop_models.forensics.attribution.fingerprints import FingerprintDistances, fingerprints
from redloop_models.forensics.attribution.grids import GridFinder
from redloop_models.forensics.attribution.phases import PhaseNetwork
from redloop_models.forensics.attribution.split import split_examples
from redloop_models.forensics.attribution.windows import centre, choose_side
from redloop_models.forensics.interface import PictureVerdict
from redloop_models.images import BadImages, PictureFile
from redloop_models.supervision import Supervisor

TRACES = {
    "rows": lambda y, x: y // 2 % 2,
    "columns": lambda y, x: x // 2 % 2,
    "OOD": lambda y, x: 0 * x,
    "unseen": lambda y, x: (x + y) % 2,
}
REASONS = ("confidence", "distance", "compressed", "resized", "degraded")
BROKEN = PictureFile("broken.png", lambda: io.BytesIO(b"not a picture"), "rows", "train")


def pictures(label, count, split=None, size=(32, 32)):
    random = np.random.default_rng(list(f"{label}{split}".encode()))
    examples = []
    for index in range(count):
        pixels = random.uniform(90, 150, 3) + random.normal(0, 2, (*size, 3))
        file = io.BytesIO()
        Image.fromarray((pixels + 12 * TRACES[label](*np.indices(size))[..., None]).astype(np.uint8)).save(file, "PNG")
        examples.append(
            PictureFile(f"{label}/{index}.png", lambda file=file: io.BytesIO(file.getvalue()), label, split)
        )
    return examples


def data_set(count):
    known = [pictures(label, count, split) for label in ("rows", "columns") for split in ("train", "val")]
    return [example for part in (*known, pictures("OOD", count, "val")) for example in part]


def labels(model, examples):
    return [verdict.label for verdict in predict(model, examples)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model, shares = tmp_path_factory.mktemp("model"), []
    summary = train(data_set(12), model, backbone="scratch", epochs=20, supervisor=Supervisor(progress=shares.append))
    return model, summary, shares


@pytest.fixture
def model(trained):
    return trained[0]


@pytest.fixture
def source(tmp_path):
    torch.manual_seed(0)
    autoencoder = Autoencoder(Layout(kind="rar", widths=(32, 32, 32), blocks=1, latent=4, codes=16))
    torch.save(autoencoder.state_dict(), tmp_path / "rar.bin")
    return AutoencoderSource("rar", "rows", tmp_path / "rar.bin")


def test_training_reports_held_out_figures_and_steady_progress(trained):
    _, summary, shares = trained
    assert summary["classes"] == ["columns", "rows", "outlier"]
    assert [sum(row) for row in summary["confusion"]] == [12, 12, 6]
    assert summary["score"] > 0.85
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)


@pytest.mark.parametrize(("label", "expected"), [("rows", "rows"), ("OOD", "outlier"), ("unseen", "outlier")])
def test_new_pictures_get_their_class_or_are_rejected(model, label, expected):
    verdicts = list(predict(model, pictures(label, 20)))
    assert sum(verdict.label == expected for verdict in verdicts) >= 18
    for verdict in verdicts:
        assert 0 <= verdict.score <= 1
        assert verdict.stage in (REASONS if verdict.label == "outlier" else ("classifier",))


def test_an_unseen_generator_is_rejected_without_any_outlier_to_learn_from(tmp_path):
    train(pictures("rows", 16) + pictures("columns", 16), tmp_path, backbone="scratch", epochs=10)
    assert labels(tmp_path, pictures("unseen", 10)) == ["outlier"] * 10
    assert labels(tmp_path, pictures("columns", 10, "test")).count("columns") >= 8


def test_a_larger_picture_keeps_its_class_and_a_smaller_one_gets_no_other(model):
    assert labels(model, pictures("columns", 6, size=(75, 131))).count("columns") >= 5
    assert set(labels(model, pictures("columns", 6, size=(20, 40)))) <= {"columns", "outlier"}


@pytest.mark.parametrize(
    "alter",
    [lambda pixels: pixels[:, 3:, 5:], partial(as_jpeg, quality=80), partial(rescaled, factor=1.3)],
    ids=["cropped", "compressed", "resized"],
)
def test_an_altered_picture_keeps_its_class(model, alter):
    cascade = Cascade.load(model)
    for label in ("rows", "columns"):
        altered = [torch.tensor(alter(each.decode())) for each in pictures(label, 10, size=(48, 48))]
        given = [cascade.judge("", picture).label for picture in altered]
        assert given.count(label) >= 7 and set(given) <= {label, "outlier"}


def test_a_picture_whose_evidence_is_gone_is_an_outlier_for_that_reason(model):
    cascade, (example,) = Cascade.load(model), pictures("rows", 1)
    ruined = {"degraded": as_jpeg(example.decode(), 8), "small": example.decode()[:, :12]}
    for reason, pixels in ruined.items():
        verdict = cascade.judge("", torch.tensor(pixels))
        assert (verdict.label, verdict.stage) == ("outlier", reason)


def test_a_decoders_grid_is_found_in_a_cropped_picture():
    torch.manual_seed(0)
    made = (128 + 6 * torch.randn(21, 3, 96, 96) + torch.randn(8, 8).repeat(12, 12)).byte()
    grid = GridFinder(8)
    grid.fit([*made[:20]])
    assert [grid.offset(made[20, :, y:, x:]) for y, x in ((0, 0), (3, 6), (7, 1))] == [(0, 0), (5, 2), (1, 7)]
    made[20, :, 40:72, 48:80] = torch.randint(256, (3, 32, 32))
    assert torch.equal(grid.block(made[20, :, :, :88], 32), made[20, :, 40:72, 48:80])


def test_a_faint_pattern_of_cells_is_matched_after_a_crop_and_jpeg():
    torch.manual_seed(0)
    plain = 128 + 8 * torch.randn(24, 1, 48, 48).expand(-1, 3, -1, -1)
    made, plain = (plain + 3 * torch.randn(8, 8).repeat(6, 6)).byte(), plain.byte()
    samples = [fitting.Sample(window, target) for target, own in enumerate((made, plain)) for window in own[:16]]
    fitting.fit_phases(network := PhaseNetwork(1), samples, epochs=5, seed=0, supervisor=Supervisor())
    own, others = (
        torch.cat([network.match(torch.tensor(as_jpeg(window[:, 3:, 6:].numpy(), 85))) for window in windows[16:]])
        for windows in (made, plain)
    )
    assert own.min() > 2 * others.max()
    assert network(made[16:, :, 3:, 6:])[:, 0].argmax(1).tolist() == [5 * 8 + 2] * 8
    assert network.match(made[16].index_fill(0, torch.tensor(2), 255)) == 0  # a clipped colour can hold a watermark


def test_a_model_of_format_3_without_a_phase_network_opens(model, tmp_path):
    older = shutil.copytree(model, tmp_path / "model")
    description, tensors = json.loads((older / "model.json").read_text()), load_file(older / "model.safetensors")
    del description["reads_phases"]
    (older / "model.json").write_text(json.dumps(description))
    kept = {
        name: each for name, each in tensors.items() if not any(new in name for new in ("phases", "match", "margin"))
    }
    save_file(kept, older / "model.safetensors")
    assert labels(older, pictures("columns", 6)).count("columns") >= 5


def test_an_unreadable_picture_is_named_in_its_place(model):
    first, second = pictures("rows", 2)
    verdicts = list(predict(model, [first, BROKEN, second]))
    assert [verdict.name for verdict in verdicts] == [first.name, "broken.png", second.name]
    assert (verdicts[1].label, verdicts[1].score) == (None, None) and "broken.png" in verdicts[1].problem
    assert labels(model, [BROKEN]) == [None]


def test_prediction_reads_no_picture_ahead(model):
    (example,), opened = pictures("rows", 1), []
    counting = replace(example, opener=lambda: opened.append(1) or example.opener())
    next(predict(model, [counting] * 9000))
    assert len(opened) == 1


def test_a_killed_run_resumes_to_the_same_model_which_needs_no_other_file(tmp_path, source, monkeypatch):
    monkeypatch.setattr(fitting, "_CHECKPOINT_SECONDS", 0)
    options = {"autoencoders": [source], "photos": pictures("OOD", 3), "backbone": "scratch", "epochs": 2}
    saved, saves = {}, []

    def save(name, tensors):
        saved[name] = tensors
        saves.append(name)
        if len(saves) in (2, 5):
            raise KeyboardInterrupt

    supervisor = Supervisor(save=save, load=saved.get)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(data_set(2), tmp_path / "resumed", supervisor=supervisor, **options)
    train(data_set(2), tmp_path / "resumed", supervisor=supervisor, **options)
    train(data_set(2), tmp_path / "whole", **options)
    assert [*dict.fromkeys(saves)] == [
        *("reconstruct-0-0", "classifier", "phases"),
        *("fitted-copies-0-layout-4", "held-out-copies-0-layout-4"),
    ]
    assert [saves.count(name) for name in saved] == [
        1,
        *(saved[name]["step"] for name in ("classifier", "phases")),
        1,
        1,
    ]
    assert saved["reconstruct-0-0"]["rows"].shape == (3, 3, 32, 32)
    assert (tmp_path / "resumed/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    source.checkpoint.unlink()
    assert None not in labels(tmp_path / "resumed", pictures("rows", 2))


def test_a_picture_that_passes_a_gate_never_reaches_the_classifier(tmp_path, source, monkeypatch):
    train(data_set(2), tmp_path / "model", autoencoders=[source], backbone="scratch", epochs=1)
    tensors = load_file(tmp_path / "model/model.safetensors")
    tensors["router.bias"][0] = 1e6  # so few pictures cannot teach it
    save_file(tensors | {"lossless.rules.gates": torch.full((1, 3), 100.0)}, tmp_path / "model/model.safetensors")
    monkeypatch.delattr(fitting.Classifier, "examine")
    verdicts = predict(tmp_path / "model", pictures("columns", 2))
    assert [(verdict.label, verdict.stage) for verdict in verdicts] == [("rows", "autoencoder")] * 2


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        (pictures("rows", 4), {}, "two classes"),
        (pictures("rows", 4) + pictures("columns", 3), {}, "columns has 3 pictures"),
        (pictures("rows", 4) + pictures("columns", 4, "val"), {}, "columns is only in val"),
        ([replace(BROKEN, label=None)], {}, "has no class"),
        (data_set(2), {"epochs": 0}, "epochs"),
        (data_set(2), {"backbone": "hf-hub:someone/convnext"}, "none of timm's"),
        (data_set(2), {"backbone": "resnet18"}, "none of timm's"),
        (data_set(2), {"autoencoders": [AutoencoderSource("sd", "SD")]}, "'SD' is none of columns, rows"),
    ],
)
def test_bad_input_is_explained(tmp_path, examples, options, message):
    with pytest.raises(ValueError, match=message):
        train(examples, tmp_path / "model", **{"backbone": "scratch", **options})
    assert not (tmp_path / "model").exists()


def test_an_unreadable_training_picture_is_named(tmp_path):
    with pytest.raises(BadImages, match=r"broken\.png"):
        train([*data_set(2), BROKEN], tmp_path, backbone="scratch")


def test_dinov2_is_kept_in_the_model_and_sees_no_colour(tmp_path, monkeypatch):
    create, downloads = timm.create_model, []

    def untrained(name, pretrained, **options):
        downloads.append(pretrained)
        return create(name, **options | ({"depth": 6} if "dinov2" in name else {"depths": (1,) * 4, "dims": (8,) * 4}))

    monkeypatch.setattr(timm, "create_model", untrained)
    saved = {}
    train(data_set(2), tmp_path, epochs=1, supervisor=Supervisor(save=saved.__setitem__))
    cascade, window = Cascade.load(tmp_path), torch.tensor(pictures("columns", 1, "train")[0].decode())
    assert downloads == [True, True, False, False]
    embedding = cascade.embedder(window)
    assert torch.equal(embedding, saved["fitted-copies-0-layout-4"]["0-0/embedding"])
    assert cascade.branches["lossless"].embedding_probe(embedding).argmax() == 0
    tinted = window + torch.tensor([0.0, -11.4, 58.7])[:, None, None] * torch.rand(32, 32)  # of the same brightness
    assert (cascade.embedder(tinted) - embedding).abs().mean() < (
        cascade.embedder(window.mT) - embedding
    ).abs().mean() / 10
    assert len(cascade.embedder(torch.zeros(3, 250, 61))) == len(embedding)


def test_a_backbone_that_cannot_be_downloaded_is_an_error(tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(ValueError, match=r"timm/convnext_\w+\.\w+ could not be loaded"):
        train(data_set(2), tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"backbone": "local-dir:somewhere"},
        {"backbone": "convnext_xxlarge"},
        {"window": 2**20},
        {"crop": 64},
        {"classes": ["rows", "rows"]},
        {"classes": ["one", "two", "three"]},
        {"autoencoders": [{"kind": "sd", "label": "rows", "side": 32}]},
    ],
)
def test_a_description_that_does_not_fit_its_weights_is_refused(model, tmp_path, change):
    description = shutil.copytree(model, tmp_path / "model") / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    with pytest.raises(ValueError, match="no whole model"):
        labels(description.parent, pictures("rows", 1))


def test_the_score_of_a_worked_example():
    truths = ["a", "a", "b", "b", "ood", "Outlier"]
    given = ["a", "outlier", "b", "b", "b", "outlier"]
    summary = summarise(truths, [PictureVerdict(name="", label=label, stage="classifier") for label in given])
    assert summary["confusion"] == [[1, 0, 1], [0, 2, 0], [0, 1, 1]]
    assert summary["by_class"]["b"] == {"tpr": 1, "fpr": 0.25}
    assert summary["score"] == pytest.approx((0.5 + 1 / 2.25) / 2)
    assert (summary["by_stage"], summary["images"]) == ({"classifier": 6}, 6)
    with pytest.raises(ValueError, match="only outliers"):
        summarise(["OOD"], [PictureVerdict(name="", label="a")])
    with pytest.raises(ValueError, match="torn has no label"):
        summarise(["a"], [PictureVerdict(name="torn", problem="torn")])


def test_without_val_a_run_of_each_class_is_held_out():
    fitted, held_out = split_examples(pictures("rows", 12) + pictures("OOD", 8, "train"))
    assert [example.name for example in held_out] == ["OOD/0.png", "OOD/1.png", *(f"rows/{n}.png" for n in range(3))]
    assert len(fitted) == 15 and not {example.name for example in fitted} & {example.name for example in held_out}


def test_windows_keep_to_the_token_grid_and_fit_every_class():
    positions = torch.arange(299).expand(40, 299)
    assert centre(positions, 64)[0].tolist() == list(range(112, 176))
    assert centre(positions.T, 64)[:, 0].tolist() == list(range(112, 176))
    assert centre(torch.arange(40).expand(40, 40), 64)[0].tolist() == [*range(32)] * 2
    assert choose_side(pictures("rows", 1, size=(130, 140)) + pictures("columns", 1, size=(200, 70))) == 64


def test_a_fingerprint_tells_two_ways_of_upsampling_apart_whatever_the_contrast():
    def prints(mode, count):
        coarse = 128 + torch.randn(count, 3, 32, 32) * (10 + 20 * torch.rand(count, 1, 1, 1))
        made = torch.nn.functional.interpolate(coarse, scale_factor=2, mode=mode).clamp(0, 255).byte()
        return torch.cat([fingerprints(window, every_offset=False) for window in made])

    torch.manual_seed(0)
    distances = FingerprintDistances(1)
    distances.fit(prints("bilinear", 40), torch.zeros(40))
    assert distances(prints("bilinear", 10)).max() < distances(prints("bicubic", 10)).min()
    assert distances(fingerprints(torch.zeros(3, 32, 32), every_offset=True)).isfinite().all()
