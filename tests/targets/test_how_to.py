"""Runs the commands of docs/targets.md, each against its kind of server."""

import base64
import io
import json
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from support.driving import redloop, wait_for
from support.servers import Daemon, free_port, listening, missing
from support.target import KEY, WEIGHTS, logits_of, sample_images, score_of

CHECKOUT = Path(__file__).parents[2]
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (CHECKOUT / "docs/targets.md").read_text(), re.M | re.S))


@pytest.fixture(scope="module")
def real_servers(tmp_path_factory):
    python, folder = CHECKOUT / ".venv/interop/bin/python", tmp_path_factory.mktemp("interop")
    if not python.exists():
        missing("KServe and MLflow are not installed; scripts/install-interop does that")
    np.save(folder / "weights.npy", WEIGHTS)
    kserve, mlflow = free_port(), free_port()
    script = Path(__file__).with_name("interop") / "serve.py"
    command = ["env", "MLFLOW_DISABLE_TELEMETRY=true", python, script, "weights.npy", str(kserve), str(mlflow)]
    servers = Daemon(command, mlflow, folder)
    wait_for(lambda: listening(kserve))
    yield {":8080": f":{kserve}", ":8501": f":{kserve}", ":5000": f":{mlflow}"}
    servers.stop()


@pytest.fixture
def follow(tmp_path):
    """Runs a section's commands, checks each campaign against the model itself, and returns the last summary."""
    pixels, labels = sample_images()
    np.savez(tmp_path / "images.npz", images=pixels, labels=labels)

    def follow(section, replacements):
        text = SECTIONS[section].replace("\\\n", "")
        for old, new in replacements.items():
            text = text.replace(old, new)
        for toml in re.findall(r"```toml\n(.*?)```", text, re.S):
            (tmp_path / "campaign.toml").write_text(toml)
        for line in re.findall(r"^redloop (.*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.S)), re.M):
            words = shlex.split(re.sub(r"-every \ds", "-every 0.01s", line))
            brief = ["--rounds", 6, "--effort", 0.05, "--query-every", 0] if words[0] == "run" else []
            result = redloop(*words, *brief, home=tmp_path / "home", cwd=tmp_path, target_key=KEY)
            assert result.returncode == 0, result.stdout + result.stderr
            if not brief:
                assert "agrees with 8 of 8 labels" in result.stdout
                continue
            summary = json.loads((tmp_path / "results/summary.json").read_text())
            examples = np.load(tmp_path / "results/submission.npz")["images"]
            assert (summary["query_outcomes"], summary["already_wrong"]) == ({"answered": 6}, 0)
            assert 1 > summary["score"] == pytest.approx(score_of(examples, pixels, labels))
        return summary

    return follow


def test_competition(follow, mock):
    assert follow("Competition", {"http://127.0.0.1:8900": mock.url, "10-adversarial-examples": "task"})["submissions"]


@pytest.mark.parametrize(
    ("section", "output"),
    [
        ("KServe and Triton", "logits"),
        ("TensorFlow Serving", "probabilities"),
        ("MLflow", "logits"),
        ("As a file", "logits"),
    ],
)
def test_real_servers(follow, real_servers, section, output):
    summary = follow(section, real_servers)
    assert (summary["output"], summary["submissions"]) == (output, 0)


def from_png(content):
    return np.asarray(Image.open(io.BytesIO(content))).transpose(2, 0, 1) / 255


def test_json_with_top_k_and_pngs_that_still_fool_when_read_back(follow, mock, tmp_path):
    def classify(body):
        images = np.array([from_png(base64.b64decode(text)) for text in body["data"]["images"]])
        ranked = [
            sorted(zip(row, ["cat", "dog", "fox", "owl"], strict=True))[:1:-1] for row in logits_of(images).tolist()
        ]
        return images, {"result": {"top": [[{"label": name, "score": score} for score, name in row] for row in ranked]}}

    mock.routes["/classify"] = classify
    summary = follow("Any JSON endpoint", {"http://127.0.0.1:9000": mock.url})
    assert (summary["output"], summary["eight_bit"]) == ("top-k", True)
    assert mock.queries[0].headers["Authorization"] == f"Token {KEY}"
    with zipfile.ZipFile(tmp_path / "results/examples.zip") as archive:
        examples = np.array([from_png(archive.read(name)) for name in archive.namelist()])
    assert (logits_of(examples).argmax(1) != sample_images()[1]).sum() == summary["fooled"]


def test_local_models(follow, tmp_path):
    np.save(tmp_path / "weights.npy", WEIGHTS)
    (tmp_path / "model.py").write_text(
        "import numpy as np\n"
        "def classify(batch):\n"
        "    return (batch.transpose(0, 3, 1, 2).reshape(len(batch), -1) - 0.5) @ np.load('weights.npy')\n"
    )
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        linear (float[1, 3, 8, 8] x) => (float[1, 4] y) { flat = Flatten(x)  y = Gemm(flat, weights, bias) }
    """)
    for name, array in {"weights": WEIGHTS, "bias": -0.5 * WEIGHTS.sum(0)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    onnx.save(model, tmp_path / "model.onnx")
    assert "model.py" in follow("A local model, for a dry run", {})["name"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'images = "x.npz"\nround = 3\n[target]\nurl = "http://127.0.0.1:1"',
            "unknown key 'round'; did you mean 'rounds'?",
        ),
        ('images = "x.npz"\n[target]\nurl = "http://127.0.0.1:1"\nquery-every = 2', "did you mean 'query_every'?"),
        ('images = "x.npz"\n[target]\nuri = "http://127.0.0.1:1"', "did you mean 'url'?"),
        ('images = "x.npz"\n[target]\nkey = "hunter2"', "REDLOOP_TARGET_KEY"),
        ("images = x.npz", "campaign.toml: Invalid value (at line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "campaign.toml").write_text(text)
    result = redloop("run", "campaign.toml", home=tmp_path / "home", cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
