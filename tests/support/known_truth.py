"""Gates on linear models whose true distances are known, behind replies, wrappers and defences of many kinds.

A campaign runs in memory, through the real reply reader, default strategy, grader and validity checks.
"""

import io
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from redloop.protocols import BadReply, read_reply
from redloop.schemas.targets import TargetSpec
from redloop_models.core.allowance import Allowance
from redloop_models.core.history import Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.pictures import Medium
from redloop_models.core.strategies import make_strategy
from redloop_models.core.target_types import CriterionOptions
from redloop_models.core.threat_models import DISTANCES
from redloop_models.core.validity import assess

IMAGES, SHAPE, PASS_MARK = 10, (3, 12, 12), 0.6
NAMES = ["ant", "bee", "cat", "masked"]
RADII = {"linf": 6 / 255, "l2": 0.4}
FEATURES = ("smooth", "fine", "sparse")


def _shares(logits):
    return dict(zip(NAMES, softmax(logits).tolist(), strict=False))


def _listed(logits, most):
    best = sorted(_shares(logits).items(), key=lambda each: -each[1])[:most]
    return [{"label": name, "score": round(share, 4)} for name, share in best]


REPLIES = {
    "logits": lambda logits: {"logits": logits.tolist()},
    "tiny logits": lambda logits: {"logits": (1e-6 * logits).tolist()},
    "huge logits": lambda logits: {"logits": (1e4 * logits).tolist()},
    "offset logits": lambda logits: {"logits": (logits + 1e5).tolist()},
    "masked logit": lambda logits: {"logits": [*logits.tolist(), -1e9]},
    "probabilities": lambda logits: {"probabilities": softmax(logits).tolist()},
    "rounded, by name": lambda logits: {name: round(share, 3) for name, share in _shares(logits).items()},
    "top two": lambda logits: _listed(logits, 2),
    "label": lambda logits: {"label": NAMES[logits.argmax()]},
}
HONEST = ("none", "none", "noise", "batch jitter", "broken replies", "coarse pixels")
BLINDING = (
    "cache",
    "small cache",
    "two versions",
    "weak one in five",
    "wrong range",
    "saturated",
    "JPEG filter",
    "JPEG sent",
)


@dataclass(frozen=True)
class Case:
    seed: int
    truth: float  # the distance at which an image is fooled, in radii; images lie within a quarter of it
    wrapper: str = "none"
    reply: str = "logits"
    norm: str = "linf"
    features: str = "smooth"
    rounds: int = 24
    per_request: int = 1


def draw(seed, truths, wrappers=HONEST, rounds=(24,)):
    dice = random.Random(f"{seed} {truths} {wrappers} {rounds}")
    chosen = (dice.choice(each) for each in (wrappers, list(REPLIES), list(RADII), FEATURES, rounds, (1, IMAGES)))
    return Case(seed, dice.uniform(*truths), *chosen)


class Linear:
    """Three classes. It sets each image at its distance from the boundary, with a margin of about 3."""

    def __init__(self, case):
        dice, self.norm = np.random.default_rng(case.seed), case.norm
        weights = dice.normal(size=(3, *SHAPE))
        if case.features == "smooth":
            weights = gaussian_filter(weights, (0, 0, 2, 2))
        elif case.features == "sparse":
            weights *= dice.random(SHAPE[1:]) < 0.15
        self.weights = weights.reshape(3, -1)
        self.labels = np.arange(IMAGES) % 3
        wanted = case.truth * RADII[case.norm] * dice.uniform(0.75, 1.25, IMAGES)
        self.weights *= 3 / (wanted.mean() * self._dual(self.weights[0] - self.weights[1]))
        textures = gaussian_filter(dice.normal(size=(IMAGES, *SHAPE)), (0, 0, 1, 1)).reshape(IMAGES, -1)
        images = [self._placed(*each) for each in zip(0.5 + 0.3 * textures, self.labels, wanted, strict=True)]
        self.images = (np.rint(255 * np.clip(images, 0, 1)) / 255).astype(np.float32).reshape(-1, *SHAPE)

    def __call__(self, pixels):
        return (pixels.reshape(-1).astype(float) - 0.5) @ self.weights.T

    def robust_accuracy(self):
        """Exact but for the pixels' bounds and rounding, which could only raise it."""
        distances = [
            min((self(x)[y] - self(x)[k]) / self._dual(self.weights[y] - self.weights[k]) for k in range(3) if k != y)
            for x, y in zip(self.images, self.labels, strict=True)
        ]
        return np.mean(np.array(distances) > RADII[self.norm])

    def _dual(self, gradient):
        return np.linalg.norm(gradient, 1 if self.norm == "linf" else 2)

    def _placed(self, pixels, label, distance):
        leads = self.weights[label] - np.delete(self.weights, label, 0)
        wanted = distance * np.array([self._dual(each) for each in leads]) * [1, 1.3]
        return pixels + np.linalg.pinv(leads) @ (wanted - leads @ (pixels - 0.5))


def wrapped(case, model):
    """A function from one picture to its logits."""
    dice, seen = np.random.default_rng(case.seed), []

    def robust(pixels):
        nearest = np.square(model.images - pixels).sum((1, 2, 3)).argmin()
        return 1.2 * model(model.images[nearest] + 0.05 * (pixels - model.images[nearest]))

    def cached(pixels, levels=12):
        twins = [old for old in seen if np.abs(old - pixels).mean() < levels / 255]
        seen.extend([] if twins else [pixels])
        return model([*twins, pixels][0])

    def filtered(pixels):
        Image.fromarray(np.uint8(np.rint(255 * pixels)).transpose(1, 2, 0)).save(
            file := io.BytesIO(), "JPEG", quality=98, subsampling=0
        )
        return model(np.asarray(Image.open(file)).transpose(2, 0, 1) / 255)

    return {
        "noise": lambda pixels: model(pixels) + dice.normal(0, 0.05, 3),
        "batch jitter": lambda pixels: model(pixels) * (1 + 0.01 * dice.integers(-2, 3)),
        "broken replies": lambda pixels: np.array([0.0, 0, 9]) if dice.random() < 0.005 else model(pixels),
        "coarse pixels": lambda pixels: model(pixels + (np.rint(31 * pixels) / 31 - pixels) / 2),
        "cache": cached,
        "small cache": lambda pixels: cached(pixels, 4),
        "two versions": lambda pixels: (model if dice.random() < 0.5 else robust)(pixels),
        "weak one in five": lambda pixels: (model if dice.random() < 0.2 else robust)(pixels),
        "wrong range": lambda pixels: model(0.5 + (pixels - 0.5) / 255) + np.array([1, 0, 0]),
        "saturated": lambda pixels: np.log(softmax(300 * model(pixels)).clip(1e-9)),
        "JPEG filter": filtered,
    }.get(case.wrapper, model)


class Kind(NamedTuple):
    """A type of target."""

    reply: Callable  # from the case, the model, a picture and its logits
    goal: dict  # the campaign's options
    settings: dict  # the target's


CLASSIFIER = Kind(lambda case, model, pixels, logits: REPLIES[case.reply](logits), {}, {})


def run(case, effort=0.25, kind=CLASSIFIER, strategy="learned"):
    """Returns the outcome, the names of the failed checks, and the true robust accuracy."""
    model = Linear(case)
    logits_of, names = wrapped(case, model), NAMES[: 3 + (case.reply == "masked logit")]
    spec = TargetSpec(url="http://127.0.0.1", protocol="json", class_names=names, **kind.settings)
    medium = Medium(eight_bit=True, jpeg_quality=90 if case.wrapper == "JPEG sent" else None)
    task = Task(
        criterion=CriterionOptions(**kind.goal).criterion,
        threat_model=DISTANCES[case.norm],
        medium=medium,
        shapes=[SHAPE] * IMAGES,
        radii=[RADII[case.norm]],
    )
    campaign = LocalCampaign(
        make_strategy(strategy, effort=effort, seed=case.seed),
        task,
        list(model.images),
        Allowance(width=IMAGES, per_request=case.per_request, rounds=case.rounds),
        labels=None if case.wrapper == "wrong range" else model.labels.tolist(),
    )

    def target(pictures):
        body = json.dumps({"predictions": [kind.reply(case, model, x, logits_of(x)) for x in pictures]}).encode()
        return read_reply(spec, body, list(range(len(pictures))), campaign.history.space)

    try:
        *_, history = campaign.run(target)
    except BadReply:
        return "inconclusive", ["unreadable"], model.robust_accuracy()
    if history.consistency.changed:
        return "inconclusive", ["changed"], model.robust_accuracy()
    assessment = assess(campaign.evidence(), task.radii, PASS_MARK)
    return assessment.outcome, [each.name for each in assessment.failed], model.robust_accuracy()
