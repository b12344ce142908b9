"""The peers that use surrogates: the plain committee, and GFCS and BASES with the same five networks."""

import math
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from photos.ledger import PhotoLedger
from redloop_models.devices import mixed_precision
from redloop_models.surrogates import load_timm

MEMBERS = (
    "resnet18.a1_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "convnext_atto.d2_in1k",
    "deit_tiny_patch16_224.fb_in1k",
)


def committee(ledger: PhotoLedger, *, start: float = 1, overshoot: float = 1.01) -> None:
    """Sum the members' gradients through random views, and send the sum at a radius that follows the secant.

    In L-infinity it sends the sum's signs. With labels only, the radius takes steps that shrink at each turn.
    """
    photo, scores, total = ledger.photo, ledger.clean, torch.zeros_like(ledger.photo)
    radius, step, was_fooled = start if ledger.norm == "l2" else start / 255, 1.7, None

    def candidate() -> Tensor:
        direction = total.sign() if ledger.norm == "linf" else total / total.norm().clamp(min=1e-12)
        return (photo + radius * direction).clamp(0, 1)

    for turn in range(ledger.left, 0, -1):
        if turn > 3 or not total.any():
            for name in MEMBERS:
                rival = None if ledger.replies == "labels" and scores.argmax() == ledger.label else ledger.rival(scores)
                total += _gradient(name, candidate(), _contrast(ledger, rival), zoom=0.1)
        scores = ledger(candidate())
        short, margin = -ledger.margin(ledger.clean), ledger.margin(scores)
        if ledger.replies == "labels":
            step = max(step**0.7, 1.03) if was_fooled == (margin < 0) else step
            radius, was_fooled = radius / step if margin > 0 else radius * step, margin > 0
        else:
            radius *= overshoot * min(max(short / max(short + margin, 1e-9), 0.4), 1.7)


def gfcs(ledger: PhotoLedger, *, step: float = 1) -> None:
    """Gradient first, coimage second (Lord, Mueller and Bertinetto, ICLR 2022), in L2.

    Steps are `step` long at first. They double while the photo resists, and each success shrinks the ball.
    """
    photo, scores, change, radius = ledger.photo, ledger.clean, torch.zeros_like(ledger.photo), math.inf
    unused: list[str] = list(MEMBERS)
    for turn in count(1):
        if ledger.margin(scores) > 0:
            short = -ledger.margin(ledger.clean)
            change = change * min(max(short / (short + ledger.margin(scores)), 0.5), 0.9)
            radius, scores, unused = float(change.norm()), ledger(photo + change), list(MEMBERS)
            continue
        step = min(step * (2 if turn % 5 == 0 and math.isinf(radius) else 1), radius / 2)
        if unused:
            name, objective = (
                unused.pop(int(torch.randint(len(unused), ()))),
                _contrast(ledger, ledger.rival(scores)),
            )
        else:
            name, objective = MEMBERS[int(torch.randint(len(MEMBERS), ()))], (2 * torch.rand(1000) - 1).dot
        direction = _gradient(name, (photo + change).clamp(0, 1), objective, zoom=0)
        for sign in (1, -1):
            tried = change + sign * step * direction
            tried *= min(radius / float(tried.norm()), 1)
            if ledger.margin(reply := ledger(photo + tried)) > ledger.margin(scores):
                change, scores, unused = tried, reply, list(MEMBERS)
                break
        if turn > 5000:  # every step rounds to a picture that was asked before
            return


def bases(ledger: PhotoLedger, *, start: float = 2, steps: float = 2, rate: float = 0.05) -> None:
    """Black-box attacks via surrogate ensemble search (Cai et al., NeurIPS 2022), in L2, with a search for the radius.

    PGD on a weighted sum of the members' margins goes on from the last change. Each weight in turn is raised and
    lowered by `rate`, and the better reply is kept. A success shrinks the radius, and a failed pair widens it.
    """
    photo, radius, weights = ledger.photo, start, torch.full((len(MEMBERS),), 1 / len(MEMBERS))
    objective, short = _contrast(ledger, None), -ledger.margin(ledger.clean)

    def attempt(weights: Tensor, change: Tensor) -> tuple[float, Tensor, Tensor]:
        for _ in range(int(steps)):
            point = (photo + change).clamp(0, 1)[None].requires_grad_()
            with mixed_precision(photo.device):
                margins = torch.stack([objective(load_timm(name)(point)[0].float()) for name in MEMBERS])
            gradient = torch.autograd.grad(margins @ weights, point)[0][0]
            change = change + (0.3 if change.any() else 1) * radius * gradient / gradient.norm().clamp(min=1e-20)
            change = change * radius / change.norm()
        return ledger.margin(ledger(photo + change)), weights, change

    margin, weights, change = attempt(weights, torch.zeros_like(photo))
    for turn in range(1000):
        radius *= min(max(short / max(short + margin, 1e-9), 0.6), 1.7) * (0.97 if margin > 0 else 1.03)
        nudge = rate * torch.eye(len(MEMBERS))[turn % len(MEMBERS)]
        tried = [attempt(weights + nudge, change)]
        tried += [attempt(weights - nudge, change)] if tried[0][0] <= 0 else []
        margin, weights, change = max(tried, key=lambda each: each[0])


def _contrast(ledger: PhotoLedger, rival: int | None):
    """With no rival, the member's own best. A peer is told which of ImageNet's classes make up the target's own."""
    groups, label = ledger.target.groups, ledger.label
    rising = groups != label if rival is None else groups == rival
    return lambda logits: logits[rising].max() - logits[groups == label].max()


def _gradient(name: str, picture: Tensor, objective, *, zoom: float) -> Tensor:
    picture = picture[None].clone().requires_grad_()
    scale, across, down = ((2 * torch.rand(3) - 1) * zoom).tolist()
    grid = affine_grid(torch.tensor([[[1 + scale, 0, across], [0, 1 + scale, down]]]), picture.shape, False)
    view = grid_sample(picture, grid, padding_mode="reflection", align_corners=False) if zoom else picture
    with mixed_precision(picture.device):
        logits = load_timm(name)(view)[0].float()
    gradient = torch.autograd.grad(objective(logits), picture)[0][0]
    return gradient / gradient.norm().clamp(min=1e-20)
