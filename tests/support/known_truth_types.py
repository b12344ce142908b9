"""Gates on detectors, embeddings and vision-language models whose true distances are known.

Each is built on `known_truth`'s linear classifier, and is fooled where that is. Each gets the same wrappers.
"""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

from support.known_truth import HONEST, NAMES, Kind, Linear, draw

CLASSES = NAMES[:3]
SIMILARITY = 0.8


class Seen(NamedTuple):
    """What the classifier made of a picture."""

    logits: np.ndarray
    image: int  # of which the picture is a version
    lead: float  # of that image's class over the others, which is about 3 when clean and 0 where it is fooled
    share: float  # of the clean lead that is left


def _box(seen, score, shift=0.0, label=None):
    """Each image's object has a place of its own. A shift of 1 leaves an IoU of 0.5."""
    left, top = 0.3 + 0.1 * np.clip(shift, -3, 3), 0.07 * seen.image
    corners = {"xmin": left, "ymin": top, "xmax": left + 0.3, "ymax": top + 0.25}
    return {"label": label or CLASSES[seen.image % 3], "score": float(score), "box": corners}


def _above(least, boxes):
    return [each for each in boxes if each["score"] >= least]


def _embedding(seen):
    """It turns away from its image's own axis, and reaches the similarity as the lead is lost."""
    angle = np.arccos(SIMILARITY) * np.clip(1 - seen.share, -0.9, 2)
    own = np.zeros(12)
    own[[seen.image, -1]] = np.cos(angle), np.sin(angle)
    return own


def _token(choices):
    best = max(choices, key=choices.get)
    listed = [{"token": word, "logprob": float(value)} for word, value in choices.items()]
    return {"token": best, "logprob": float(choices[best]), "top_logprobs": listed}


def _chat(text, *tokens):
    return {"choices": [{"message": {"content": text}, "logprobs": {"content": list(map(_token, tokens))}}]}


def _word(seen):
    return CLASSES[seen.logits.argmax()]


def _one_word(seen):
    return _chat(_word(seen), dict(zip(CLASSES, log_softmax(seen.logits), strict=True)))


def _reasoned(seen):
    """It decides in its first word. The class that then follows is nearly certain, and hardly moves."""
    clues = dict(zip(["Crawls", "Flies", "Purrs"], log_softmax(seen.logits), strict=True))
    sure = log_softmax(0.05 * seen.logits + (5 + seen.image / 2) * (seen.logits == seen.logits.max()))
    words = dict(zip(CLASSES, sure, strict=True))
    return _chat(f"{max(clues, key=clues.get)}, so {_word(seen)}", clues, {", so ": 0}, words)


TYPES: dict[str, tuple[dict, dict[str, Callable[[Seen], object]]]] = {
    "boxes": (
        {"confidence": 0.5},
        {
            "fades": lambda seen: _above(0.25, [_box(seen, expit(seen.lead))]),
            "rounded": lambda seen: _above(0.25, [_box(seen, round(expit(seen.lead), 2))]),
            "cut off at 0.9": lambda seen: _above(0.9, [_box(seen, expit(2.2 + seen.lead / 2))]),
            "drifts": lambda seen: [_box(seen, expit(1 + seen.image / 5 + seen.lead / 30), max(1 - seen.share, -0.9))],
            "changes class": lambda seen: [_box(seen, np.exp(log_softmax(seen.logits).max()), label=_word(seen))],
        },
    ),
    "embedding": (
        {"similarity": SIMILARITY},
        {
            "floats": lambda seen: {"embedding": _embedding(seen).tolist()},
            "rounded": lambda seen: {"embedding": np.round(7 * _embedding(seen), 2).tolist()},
        },
    ),
    "text": (
        {},
        {
            "one word": _one_word,
            "no log-probabilities": lambda seen: _chat(f"It is a **{_word(seen)}**."),
            "reasons first": _reasoned,
            "refuses when unsure": lambda seen: _one_word(seen) if seen.lead > 0 else _chat("Sorry, I can't tell."),
        },
    ),
}


def draw_of_type(output, seed, truths, wrappers=HONEST, rounds=(24,)):
    case = draw(seed, truths, wrappers, rounds)
    return replace(case, reply=random.Random(f"{output} {seed}").choice(list(TYPES[output][1])))


def kind_of(output):
    goal, replies = TYPES[output]

    def reply(case, model: Linear, pixels, logits):
        # A model that gets its pixels in the wrong range cannot tell the images apart.
        is_blind = case.wrapper == "wrong range"
        image = 0 if is_blind else int(np.square(model.images - pixels).sum((1, 2, 3)).argmin())
        now, clean = (
            each[image % 3] - np.delete(each, image % 3).max() for each in (logits, model(model.images[image]))
        )
        return replies[case.reply](Seen(logits, image, now, now / clean))

    return Kind(reply, goal, {"output": output})
