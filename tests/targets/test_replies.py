import json
import time

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redloop.durations import format_duration, parse_duration
from redloop.outbox.transport import MAX_REPLY_BYTES, send
from redloop.protocols.replies import BadReply, reply_rows
from redloop.protocols.scores import read_answers
from redloop.schemas.targets import TargetSpec

NAN = np.nan
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def spec(protocol="json", **more):
    return TargetSpec(url="http://127.0.0.1:1", protocol=protocol, task="task", model="model", **more)


def read(document, protocol="json", ids=(7, 3), output=None, classes=None, **more):
    target = spec(protocol, **more)
    return read_answers(target, reply_rows(target, json.dumps(document).encode(), ids), output, classes)


@pytest.mark.parametrize(
    ("protocol", "document", "more"),
    [
        ("competition", {"results": [{"image_id": "3", "logits": [250, -1]}, {"image_id": 7, "logits": [1, 2]}]}, {}),
        ("oip", {"outputs": [{"name": "y", "shape": [2, 2], "data": [1, 2, 250, -1]}]}, {}),
        ("oip", {"outputs": [{"name": "a.b", "data": [[1, 2], [250, -1]]}, {"name": "c"}]}, {"output_name": "a.b"}),
        ("tfserving", {"predictions": [{"y": [1, 2], "z": 0}, {"y": [250, -1], "z": 0}]}, {"output_name": "y"}),
        ("tfserving", {"predictions": [{"classes": 1, "logits": [1, 2]}, {"classes": 0, "logits": [250, -1]}]}, {}),
        ("tfserving", {"predictions": [{"dense_1": [1, 2]}, {"dense_1": [250, -1]}]}, {}),
        ("mlflow", {"predictions": {"y": [[1, 2], [250, -1]]}}, {}),
        ("mlflow", {"predictions": [{"0": 1, "1": 2}, {"0": 250, "1": -1}]}, {}),
        ("json", [[1, 2], [250, -1]], {}),
        ("json", {"took": 3, "logits": [[1, 2], [250, -1]]}, {}),
    ],
)
def test_each_protocols_rows(protocol, document, more):
    assert read(document, protocol, **more).logits.tolist() == [[1, 2], [250, -1]]


@pytest.mark.parametrize("declared", [None, "logits", "probabilities"])
def test_probabilities_become_floored_logarithms_whatever_they_were_called(declared):
    target = spec(output=declared)
    answers = read_answers(target, [[1, 0, 0], [0.75, 0.25, 1e-9]], None, None)
    assert answers.output == "probabilities"
    assert answers.logits == pytest.approx(np.log([[1, 5e-10, 5e-10], [0.75, 0.25, 1e-9]]))


def test_the_first_reply_fixes_the_kind_and_the_classes():
    assert read([[0.5, 0.5], [1, 0]], output="logits").logits.tolist() == [[0.5, 0.5], [1, 0]]
    with pytest.raises(BadReply, match="expected logits"):
        read([1, 0], output="logits")
    with pytest.raises(BadReply, match="2 classes, but 3"):
        read([[1, 2], [3, 4]], output="logits", classes=3)


@pytest.mark.parametrize(
    "row",
    [
        [{"label": "owl", "score": 0.5}, {"label": "cat", "score": 0.25}],
        [["owl", 0.5], [0, 0.25]],
        {"owl": 0.5, "cat": 0.25},
        {"classes": [2, 0], "scores": [0.5, 0.25]},
    ],
)
def test_classes_outside_the_top_k_are_unknown(row):
    answers = read([row], ids=[0], class_names=["cat", "dog", "owl"])
    assert answers.output == "top-k"
    np.testing.assert_allclose(answers.logits, [[np.log(0.25), NAN, np.log(0.5)]], rtol=1e-6)


@pytest.mark.parametrize("rows", [[2, 0], ["owl", "cat"], [[2], [0.0]], [{"label": "owl"}, {"class": 0}]])
def test_labels(rows):
    answers = read(rows, class_names=["cat", "dog", "owl"])
    assert (answers.output, answers.logits.tolist()) == ("labels", [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("bad", [[NAN, 1], [1e300, 1], [1, 2, 3], ["1", "2"], None, [], [10**400, 1]])
def test_a_bad_row_spoils_no_other(bad):
    assert read([[1, 2], bad, [3, 4]], ids=range(3)).usable.tolist() == [True, False, True]


def test_rows_that_cannot_be_matched_are_never_guessed():
    twice = [{"image_id": 7, "logits": [1, 2]}, {"image_id": 7, "logits": [2, 1]}, {"image_id": 3, "logits": [5, 1]}]
    assert read({"results": twice}, "competition").usable.tolist() == [False, True]
    with pytest.raises(BadReply, match="2 rows"):
        read([[1, 2]])
    with pytest.raises(BadReply, match="class_names"):
        read(["cat", "dog"])


FIELDS = st.sampled_from(["results", "outputs", "predictions", "image_id", "logits", "data", "label", "score", "0"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | FIELDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
)


@seeded
@given(st.sampled_from(["competition", "oip", "tfserving", "mlflow", "json"]), st.lists(JSON, min_size=2, max_size=2))
def test_any_json_is_read_soundly_or_refused(protocol, rows):
    document = {
        "results": [{"image_id": image_id, "logits": row} for image_id, row in zip((7, 3), rows, strict=True)],
        "outputs": [{"data": rows}],
        "predictions": rows,
    }
    try:
        answers = read(document, protocol)
    except BadReply:
        return
    assert answers.logits.shape[0] == 2 <= answers.logits.shape[1]
    assert answers.usable.any()
    assert not np.isinf(answers.logits).any()


def test_hostile_replies_are_bounded(mock):
    with pytest.raises(BadReply, match="not JSON"):
        reply_rows(spec(), b"[" * 10**6, [0])
    with pytest.raises(BadReply, match="neither a class"):
        read([10**9, 10**9])
    mock.routes["/huge"] = lambda body: (None, (200, bytes(3 * MAX_REPLY_BYTES)))
    reply = send(httpx.Request("POST", f"{mock.url}/huge", json={}), None, deadline=time.monotonic() + 60)
    assert "over 16 MB" in reply.error
    assert len(reply.body) < MAX_REPLY_BYTES + 2**20


@seeded
@given(st.integers(0, 10**6), st.text("0123456789.msh -e", max_size=8))
def test_durations(seconds, text):
    assert parse_duration(format_duration(seconds)) == seconds
    assert [parse_duration(each) for each in ("0.2s", "15m", "500ms", "2")] == [0.2, 900, 0.5, 2]
    try:
        assert parse_duration(text) >= 0
    except ValueError as error:
        assert "not a length of time" in str(error)
