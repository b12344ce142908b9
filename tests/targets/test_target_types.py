"""Text, embeddings and boxes, as their services write them."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redloop.protocols import AmbiguousReply, BadReply, read_reply
from redloop.schemas.targets import TargetSpec
from redloop_models.core.target_types import CriterionOptions, UnclearAnswer, compared, type_of

PETS = ["cat", "dog", "hot dog"]
SHAPE = (3, 100, 200)


def one(document, known=None, **more):
    spec = TargetSpec(url="http://127.0.0.1:1", protocol="raw", **more)
    return read_reply(spec, json.dumps(document).encode(), [0], known)


def said(answers):
    return type_of(answers.space).describe(answers.rows[0], answers.space)


def chat(text, *tokens):
    listed = [
        {"token": next(iter(each)), "logprob": next(iter(each.values()))}
        | {"top_logprobs": [{"token": token, "logprob": value} for token, value in each.items()]}
        for each in tokens
    ]
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "logprobs": {"content": listed}}
    return {"choices": [choice], "usage": {"prompt_tokens": 70, "completion_tokens": 2}}


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        *((each, "cat") for each in ("Cat.", "**CAT**", "It's two cats on a sofa!", "A kitten", "No doubt: a cat")),
        ('```json\n{"label": "cat", "why": "it is no dog"}\n```', "cat"),
        ('{"cat": true, "dog": false}', "cat"),
        ("<think>A dog? No.</think>cat", "cat"),
        ("This is a hot-dog", "hot dog"),
        ("A category of doggerel", "named no class"),
        ("", "named no class"),
        ("A cat and a dog", "named several classes"),
        ("It isn't a cat.", "negated a class"),
        ("There is no dog here", "negated a class"),
        ("I'm sorry, I can't say if that is a cat.", "refused"),
        (None, "refused"),
    ],
)
def test_text_is_mapped_to_a_class_or_counted_apart(text, reading):
    answers = one(chat(text), class_names=PETS, synonyms=["cat=kitten,feline"])
    assert said(answers).partition(":")[0] == reading
    assert (answers.space.classes, np.ptp(answers.logits) > 0) == (3, reading in PETS)


def test_classes_may_be_negations_and_a_pattern_chooses_the_part_to_read():
    assert said(one(chat("No, it is not."), class_names=["yes", "no"])).startswith("no:")
    assert said(one(chat("It is not safe"), class_names=["safe", "not safe"])).startswith("not safe:")
    answers = one(chat("Dog or cat?\nAnswer: dog"), class_names=PETS, answer_pattern=r"answer: (.*)")
    assert said(answers).startswith("dog:")


def test_a_path_to_the_text_is_read_alike():
    more = {"class_names": PETS, "output_name": "choices.0.message.content"}
    rows = [one(chat(text), **more).logits[0].tolist() for text in ("dog", "It is a Dog.", "Not a dog")]
    assert rows == [[0, 1, 0], [0, 1, 0], [0, 0, 0]]


def test_log_probabilities_are_scores_where_the_class_begins():
    tokens = [{"A": -0.1, "cat": -3}, {" d": -0.4, " Cat": -1.5, " the": -4}, {"og": 0}]
    answers = one(chat("A dog", *tokens), class_names=PETS)
    assert answers.logits[0].tolist() == pytest.approx([-1.5, -0.4, -4])
    sampled = one(chat("cat", {"cat": -2, "dog": -0.2}), answers.space, class_names=PETS)
    assert sampled.logits.argmax() == 0
    summary = type_of(answers.space).summarise([*answers.rows, *one(chat(None), answers.space).rows], answers.space)
    assert "Of 2 answers, 1 refused" in summary[0]
    assert "In 1 of 2 answers, other words came before the class" in summary[1]
    assert "140 prompt tokens and 4 completion" in summary[2]


def margin(clean, changed, criterion, **more):
    criterion, first = CriterionOptions(**criterion).criterion, one(clean, **more)
    reference = compared(first, criterion, [0], [SHAPE], {}).rows[0]
    answers = compared(one(changed, first.space, **more), criterion, [0], [SHAPE], {0: reference})
    return criterion.margins(answers.logits, np.zeros(1, int))[0]


@pytest.mark.parametrize(
    "shape",
    [
        lambda v: v,
        lambda v: {"data": [{"index": 0, "embedding": v}], "usage": {"total_tokens": 3}},
        lambda v: {"data": [{"embedding": base64.b64encode(np.float32(v).tobytes()).decode()}]},
        lambda v: {"predictions": [{"imageEmbedding": [v], "shape": [1, 3]}]},
    ],
)
def test_an_embedding_is_fooled_below_its_cosine_at_any_length(shape):
    for cosine, sign in [(0.81, -1), (0.79, 1)]:
        changed = [5 * cosine, 5 * (1 - cosine**2) ** 0.5, 0]
        assert np.sign(margin(shape([2, 0, 0]), shape(changed), {"similarity": 0.8}, output="embedding")) == sign


@pytest.mark.parametrize("bad", [[0, 0, 0], [1, 2], [], {"error": "busy"}])
def test_a_broken_embedding_is_no_answer(bad):
    with pytest.raises(BadReply):
        one(bad, one([1, 2, 3], output="embedding").space, output="embedding")


FRAME = {"left": 0.1, "top": 0.2, "width": 0.4, "height": 0.5}
POINTS = [{"x": 0.1, "y": 0.2}, {"x": 0.5, "y": 0.2}, {"x": 0.5, "y": 0.7}, {"x": 0.1, "y": 0.7}]
EDGES = {"top_row": 0.2, "left_col": 0.1, "bottom_row": 0.7, "right_col": 0.5}
CENTRE = {"x": 60, "y": 45, "width": 80, "height": 50}
BOXES = [
    ([{"label": "fox", "score": 0.75, "box": {"xmin": 20, "ymin": 20, "xmax": 100, "ymax": 70}}], {}),
    ({"predictions": [CENTRE | {"class": "fox", "class_id": 3, "confidence": 0.75}]}, {}),
    ({"objects": [{"name": "Fox", "score": 0.75, "boundingPoly": {"normalizedVertices": POINTS}}]}, {}),
    ({"Labels": [{"Name": "Fox", "Confidence": 99, "Instances": [{"BoundingBox": FRAME, "Confidence": 75}]}]}, {}),
    ({"predictions": [{"displayNames": ["fox"], "confidences": [0.75], "bboxes": [[0.1, 0.5, 0.2, 0.7]]}]}, {}),
    (
        {"regions": [{"region_info": {"bounding_box": EDGES}, "data": {"concepts": [{"name": "fox", "value": 0.75}]}}]},
        {},
    ),
    ([{"fox": [20, 20, 100, 70], "score": 0.75}], {}),
    ({"detection_boxes": [[0.2, 0.1, 0.7, 0.5]], "detection_scores": [0.75], "detection_classes": [1.0]}, {}),
    ([{"label": "fox", "score": 0.75, "bbox": [20, 20, 80, 50]}], {"box_format": "xywh"}),
    ([{"label": "fox", "score": 0.75, "box": CENTRE}], {"box_format": "cxcywh"}),
    ([[20, 20, 100, 70, 0.75, 1]], {"box_format": "xyxy"}),
    ([{"label": "fox", "score": 0.75, "box_2d": [200, 100, 700, 500]}], {"box_scale": 1000}),
]


@pytest.mark.parametrize(("document", "more"), BOXES)
def test_boxes_are_read_in_each_shape_and_an_open_order_or_unit_is_asked_for(document, more):
    def read(**settings):
        return compared(one(document, output="boxes", class_names=["hen", "fox"], **settings), None, [0], [SHAPE], {})

    assert read(**more).details[0].tolist() == pytest.approx([1, 0.75, 0.1, 0.2, 0.5, 0.7])
    assert said(read(**more)) == "fox 0.75"
    if more:
        with pytest.raises((AmbiguousReply, UnclearAnswer), match=next(iter(more)).replace("_", "-")):
            read()


def test_boxes_are_not_dropped_in_silence():
    with pytest.raises(AmbiguousReply, match="--output boxes"):
        one(BOXES[0][0])
    assert one(BOXES[0][0], output="tags").space.names == ("fox",)


def box(label, score, left=0):
    return {"label": label, "score": score, "box": {"x1": left, "y1": 0, "x2": left + 60, "y2": 60}}


@pytest.mark.parametrize(
    ("changed", "options", "fooled"),
    [
        ([box("fox", 0.51, 10)], {}, False),
        ([box("fox", 0.49), box("hen", 0.9, 100)], {}, True),
        ([box("fox", 0.9, 25)], {}, True),
        ({"responses": [{}]}, {}, True),
        ([box("hen", 0.9, 100)], {"object_class": "Hen"}, False),
        ([box("fox", 0.9)], {"object_class": "Hen"}, True),
        ([box("hen", 0.6, 100)], {"object_goal": "every"}, False),
        ([box("owl", 0.4, 50)], {"object_goal": "every"}, True),
        ([], {"object_goal": "relabel"}, False),
        ([box("hen", 0.6)], {"object_goal": "relabel"}, True),
    ],
)
def test_an_object_is_missed_by_its_score_its_place_or_its_class(changed, options, fooled):
    clean = [box("hen", 0.7, 100), box("fox", 0.9), box("owl", 0.4, 50)]
    assert (margin(clean, changed, {"confidence": 0.5} | options, output="boxes") > 0) == fooled


KEYS = st.sampled_from(["choices", "message", "content", "logprobs", "box", "boxes", "score", "label", "embedding"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.just(10**400) | st.floats() | st.sampled_from(PETS),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["text", "embedding", "boxes"]), JSON)
def test_any_json_is_read_soundly_or_refused(output, document):
    for wrapped in (document, {"choices": [{"message": {"content": "cat"}, "logprobs": {"content": document}}]}):
        try:
            answers = one(wrapped, output=output, class_names=PETS, box_format="xywh")
        except BadReply:
            continue
        assert np.isfinite(answers.rows[0]).all()
        assert said(answers)
