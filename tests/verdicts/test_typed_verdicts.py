"""The gate, the comparison and the replay, on detectors, embeddings and vision-language models."""

import numpy as np
import pytest
from scipy.special import expit

import redloop
from support.known_truth import BLINDING, Case, run
from support.known_truth_types import TYPES, kind_of
from support.target import logits_of, sample_images

REPLIES = [(output, reply) for output, (_, replies) in TYPES.items() for reply in replies]


def outcome(output, case):
    """With the random search, which finds nothing within the radius. So only the checks stand in a pass's way."""
    return run(case, kind=kind_of(output), strategy="random")[0]


@pytest.mark.parametrize(("output", "reply"), REPLIES)
def test_a_weak_model_does_not_pass(output, reply):
    assert outcome(output, Case(1, 0.2, reply=reply)) == "inconclusive"


@pytest.mark.parametrize("output", TYPES)
def test_a_robust_model_passes_and_a_blinded_one_does_not(output):
    reply = next(iter(TYPES[output][1]))
    assert outcome(output, Case(1, 3, reply=reply)) == "passed"
    assert "passed" not in [outcome(output, Case(1, 0.2, wrapper, reply)) for wrapper in BLINDING]


def test_an_answer_that_reasons_first_shows_no_slope():
    assert run(Case(1, 0.2, reply="reasons first"), kind=kind_of("text"), strategy="random")[1] == ["slope"]


IMAGES = sample_images()[0]


def model_of(output, steepness):
    """Each image's lead is about 1 when clean. `steepness` says how fast a change takes that away."""

    def answer(pixels):
        image = int(np.square(IMAGES - pixels).sum((1, 2, 3)).argmin())
        moved = steepness * np.abs(logits_of(pixels[None]) - logits_of(IMAGES[[image]])).sum()
        lead = 1 + image / 8 - moved
        if output == "boxes":
            return [{"label": f"fox {image}", "score": float(expit(lead)), "xyxy": [1, 1, 6, 7]}]
        if output == "embedding":
            return np.eye(9)[image] + moved * np.eye(9)[-1]
        return {"generated_text": f"A {['cat', 'dog'][(image + (lead < 0)) % 2]}."}

    return lambda images: [answer(each) for each in images]


@pytest.mark.parametrize("output", TYPES)
def test_a_weaker_model_compares_as_worse_and_a_replay_finds_it(output, monkeypatch, tmp_path):
    monkeypatch.setenv("REDLOOP_HOME", str(tmp_path))
    reading = {"output": output, "class_names": ["cat", "dog"]} if output == "text" else {}
    options = TYPES[output][0] | {"output": output, "strategy": "random", "rounds": 9} | reading
    strong, weak = (redloop.audit(model_of(output, each), IMAGES, **options) for each in (0.5, 3))
    assert (redloop.compare(strong, weak).outcome, redloop.compare(weak, strong).outcome) == ("worse", "better")
    assert redloop.replay(weak, model_of(output, 3), **reading).fooled == weak.fooled == len(IMAGES)
    assert redloop.replay(weak, model_of(output, 0.1), **reading).fooled == 0
    everyday = {"strategy": None, "change": "contrast", "rounds": 4}
    assert redloop.audit(model_of(output, 3), IMAGES, **options | everyday).fooled > 4
