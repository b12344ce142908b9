"""Dense Adversary Generation (Xie et al., ICCV 2017), and a quicker form of it.

Each yields the image after every step, and ends when no target is left to fool. No step moves a pixel by over 0.5/255.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torchvision.ops import box_iou

from redloop_models.detection.interface import Boxes, Detector, Proposals

STEP = 0.5 / 255
LEAST_OVERLAP = 0.1
LEAST_SCORE = 0.1

_SCORED_OVERLAP = 0.4  # a little under the 0.5 from which a box counts toward mAP
_REPORTED_SCORE = 0.03  # a little under the 0.05 from which Faster R-CNN reports a box
_MARGIN = 0.5
_LEAST_WEIGHT = 0.1
_MOMENTUM = 0.5
_FULL_STEP_FROM = 4.0  # times the gradient's root mean square


@dataclass(frozen=True)
class WrongLabels:
    allowed: Tensor  # the classes that may be given
    chosen: int | None = None
    nearest: bool = False  # each target's likeliest wrong class, in place of a random one

    def draw(
        self, truths: Tensor, background: int, generator: torch.Generator, *, absent_first: bool = False
    ) -> Tensor:
        """A class for each. One whose true class is the chosen one gets a random other."""
        keys = torch.rand(len(truths), len(self.allowed), generator=generator).to(truths.device)
        keys += 2 * (self.allowed == (-1 if self.chosen is None else self.chosen))
        if absent_first:
            keys += ~torch.isin(self.allowed, truths)
        drawn = self.allowed[keys.masked_fill(self.allowed == truths[:, None], -1).argmax(1)]
        drawn = drawn if self.chosen != background else torch.full_like(drawn, background)
        return drawn.where(drawn != truths, background)

    def likeliest(self, logits: Tensor, true: Tensor, background: int) -> Tensor:
        """`true` marks, for each row, the classes that would not be wrong."""
        best = logits.detach().masked_fill(true, -torch.inf)[:, self.allowed].max(1)
        return self.allowed[best.indices].where(best.values.isfinite(), background)


def find_targets(proposals: Proposals, objects: Boxes) -> tuple[Tensor, Tensor]:
    """The proposals that overlap an object and give its class some score, and the object that each overlaps most."""
    overlap = box_iou(proposals.corners, objects.corners)
    likely = proposals.logits.detach().softmax(1)[:, objects.classes] > LEAST_SCORE
    best = (overlap * likely).nan_to_num().max(1)
    (targets,) = torch.where(best.values > LEAST_OVERLAP)
    return targets, best.indices[targets]


def paper_steps(
    detector: Detector, image: Tensor, objects: Boxes, labels: WrongLabels, generator: torch.Generator
) -> Iterator[Tensor]:
    """The targets are those of the clean image, and each is attacked until it has its wrong label."""
    image = image.detach().requires_grad_()
    proposals = detector.propose(image)
    targets, owners = find_targets(proposals, objects)
    logits, handles, truths = proposals.logits[targets], proposals.handles[targets], objects.classes[owners]
    if labels.nearest:
        wrong = labels.likeliest(logits, one_hot(truths, detector.classes).bool(), detector.background)
    else:
        wrong = labels.draw(truths, detector.background, generator)
    while (unfooled := logits.argmax(1) != wrong).any():
        (slope,) = torch.autograd.grad((_at(logits, wrong) - _at(logits, truths))[unfooled].sum(), image)
        image = (image.detach() + STEP * slope / slope.abs().max().clamp(min=1e-30)).clamp(0, 1)
        yield image.clone()
        logits = detector.propose(image.requires_grad_(), handles).logits


def quick_steps(
    detector: Detector, image: Tensor, objects: Boxes, labels: WrongLabels, generator: torch.Generator
) -> Iterator[Tensor]:
    """It attacks the 8-bit image that will be saved, and whatever would count as a right detection in it now."""
    # Each pixel starts somewhere inside its rounding interval, so that small steps take effect at once.
    exact = image + 0.98 * (torch.rand(image.shape, generator=generator).to(image.device) - 0.5) / 255
    # A neighbour's class would be right for the boxes that span both, and the attack would pull them both ways.
    wrong = None if labels.nearest else labels.draw(objects.classes, detector.background, generator, absent_first=True)
    velocity, seen, exactly = torch.zeros_like(image), None, False
    while True:
        image = image.detach().requires_grad_()
        proposals = detector.propose(image) if exactly else detector.propose_roughly(image)
        seen = find_targets(proposals, objects)[1].unique() if seen is None else seen
        losses = _right_detections(detector, proposals, objects, labels, wrong)
        if wrong is not None and labels.chosen != detector.background:
            losses = torch.cat([losses, _unlabelled(proposals, objects.corners[seen], wrong[seen])])
        if not len(losses):
            if exactly:
                return
            exactly = True  # only full precision can say that it is done
            continue
        (slope,) = torch.autograd.grad(-losses.sum(), image)
        velocity = _MOMENTUM * velocity + slope / _root_mean_square(slope)
        # Dividing by the largest magnitude would let a few pixels hold all the others back.
        exact = (exact + STEP * (velocity / (_FULL_STEP_FROM * _root_mean_square(velocity))).clamp(-1, 1)).clamp(0, 1)
        image = (exact * 255).round() / 255
        yield image.clone()


def _right_detections(
    detector: Detector, proposals: Proposals, objects: Boxes, labels: WrongLabels, wrong: Tensor | None
) -> Tensor:
    """A loss for each proposal that still speaks for the object that it overlaps."""
    logits, overlap = proposals.logits, box_iou(proposals.corners, objects.corners).nan_to_num()
    known = logits.detach()
    scores = known.softmax(1)[:, objects.classes]
    # DETR reports each query's likeliest class however low it scores, and mAP counts that.
    leads = known[:, objects.classes] > known[:, detector.object_classes].amax(1, keepdim=True) - _MARGIN
    reported = (scores > _REPORTED_SCORE) | (leads & detector.reports_every_proposal)
    live = (overlap > LEAST_OVERLAP) & (scores > LEAST_SCORE) | (overlap > _SCORED_OVERLAP) & reported
    (targets,) = torch.where(live.any(1))
    owners = (overlap * live)[targets].argmax(1)
    if wrong is None:
        true = (overlap[targets] > LEAST_OVERLAP).float() @ one_hot(objects.classes, detector.classes).float() > 0
        given = labels.likeliest(logits[targets], true, detector.background)
    else:
        given = wrong[owners]
    # The faint ones have wild gradients, which would drown those of the sure detections that take longest.
    weights = scores[targets, owners].clamp(min=_LEAST_WEIGHT)
    return weights * (_at(logits[targets], objects.classes[owners]) - _at(logits[targets], given))


def _unlabelled(proposals: Proposals, corners: Tensor, wrong: Tensor) -> Tensor:
    """A loss for each object that no proposal yet gives its wrong label, on the proposal that is nearest to it."""
    overlap, known = box_iou(proposals.corners, corners).nan_to_num(), proposals.logits.detach().log_softmax(1)
    near = overlap >= overlap.amax(0).clamp(max=_SCORED_OVERLAP)
    best = known[:, wrong].masked_fill(~near, -torch.inf).max(0)
    unlabelled = best.values.exp() < 0.6
    return cross_entropy(proposals.logits[best.indices], wrong, reduction="none")[unlabelled]


def _at(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def _root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean().sqrt().clamp(min=1e-30)


METHODS = {"quick": quick_steps, "paper": paper_steps}
