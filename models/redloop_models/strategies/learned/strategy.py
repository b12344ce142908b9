"""One round of the learned strategy."""

import logging
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from redloop_models.strategies.history import History
from redloop_models.strategies.interface import Plan, Progress, State, Strategy, unwatched
from redloop_models.strategies.learned.belief import Belief
from redloop_models.strategies.learned.committee import Committee, within
from redloop_models.strategies.learned.fallback import nearest_examples
from redloop_models.strategies.learned.pixels import realise
from redloop_models.strategies.learned.prior import Prior
from redloop_models.strategies.learned.probes import draw_probes
from redloop_models.strategies.learned.replies import Replies
from redloop_models.strategies.learned.schedule import OPENING_ROUNDS, schedule
from redloop_models.strategies.learned.search import LARGE_IMAGES, SMALL_IMAGES, Pace, most_promising, search
from redloop_models.strategies.learned.students import DESIGNS, LARGEST_SIDE
from redloop_models.strategies.learned.study import Study
from redloop_models.surrogates import Surrogate, load_timm

FOR_LARGE_IMAGES = ("timm/resnet18.a1_in1k", "timm/efficientnet_b0.ra_in1k")
_TRAINING_STEPS = 50
_MOST_COPIES = 4  # of each design of student
_REPLIES, _FEWEST_EACH, _MOST_EACH = 6400, 64, 512  # that correct the committee
_GROUP, _GROUP_VALUES = 34, 2**24  # images, and pixel values of their replies, that are searched together
_CAUTION = 0.5  # deviations, when banking

log = logging.getLogger(__name__)


class Learned(Strategy):
    """Fit networks to the target's replies, correct them near each image, and attack the result.

    `surrogates` join the networks, and count as far as they predict the replies. With none given, images larger
    than 64 pixels a side get `FOR_LARGE_IMAGES`, which are downloaded. `effort` multiplies the training.
    """

    splits: ClassVar[bool] = False

    @property
    def _copies(self) -> int:
        return min(max(round(self.effort**0.5), 1), _MOST_COPIES)

    @torch.no_grad()
    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        replies = Replies.of(history)
        probed = history.round[history.norms > 0].unique()
        if len(probed) >= OPENING_ROUNDS and replies.counts.max() > 1 and len(history.image) > state.get("seen", 0):
            generator = self._generator(history)
            committee = self._committee(history, state, self._members(history), generator)
            study = Study(history, replies, committee, Prior(history.originals, self.device), generator)
            state = study.run(state, self._training_steps(history, slots), progress)

        intent = schedule(history, replies, slots)
        fallback = torch.full_like(intent.phase, -1)
        overdue = intent.image[intent.overdue[intent.image]].unique()
        fallback[overdue] = nearest_examples(history, overdue)
        state = state | {"banking": intent.banking, "fallback": fallback}
        return Plan(image=intent.image, phase=intent.phase, epsilon=intent.cap, kappa=intent.kappa, state=state)

    @torch.no_grad()
    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Tensor:
        image, generator = plan.image[part], self._generator(history, 1 + (part.start or 0))
        # An image's slots are next to each other; this counts them from 0.
        turn = (torch.arange(len(plan.image)) - torch.searchsorted(plan.image, plan.image))[part]
        originals, prior = history.originals[image].flatten(1), Prior(history.originals, self.device)
        if "seen" in plan.state:
            changes = self._attack(history, plan, image, turn, prior, generator, progress)
        else:
            changes = prior.probes(len(image), generator).cpu() * plan.epsilon[image, None]
        candidates = (originals + realise(originals, changes, eight_bit=history.eight_bit)).view(-1, *prior.shape)
        rows = plan.state["fallback"][image].where(turn == 0, -1)
        candidates[rows >= 0] = history.candidates[rows[rows >= 0]]
        return candidates

    def _attack(
        self,
        history: History,
        plan: Plan,
        image: Tensor,
        turn: Tensor,
        prior: Prior,
        generator: torch.Generator,
        progress: Progress,
    ) -> Tensor:
        """slots x D changes."""
        replies, parameters = Replies.of(history), within(plan.state, "kernel", self.device)
        committee = self._committee(history, plan.state, self._members(history), generator)
        committee.extend_features(lambda share: progress(0))
        pace = LARGE_IMAGES if _is_large(history) else SMALL_IMAGES
        window = min(max(_REPLIES // len(plan.image.unique()), _FEWEST_EACH), _MOST_EACH)
        images = image.unique()
        values = min(window, int(replies.counts.max())) * prior.shape.numel()
        # Images with like numbers of replies go together, which saves padding.
        groups = images[replies.counts[images].argsort(stable=True)].split(min(max(_GROUP_VALUES // values, 1), _GROUP))

        changes = torch.zeros(len(image), prior.shape.numel())
        for number, group in enumerate(groups):
            slots, member = (image[:, None] == group).nonzero().T
            options = _options(
                Belief(history, replies, committee, prior, parameters, group, window),
                pace,
                count=int(turn[slots].max()) + 1,
                cap=plan.epsilon[group].to(self.device),
                kappa=plan.kappa[group].to(self.device) / replies.spread,
                banking=plan.state["banking"][group].to(self.device),
                generator=generator,
                progress=lambda share, done=number: progress((done + share) / len(groups)),  # type: ignore[misc]
            )
            changes[slots] = options.cpu()[member, turn[slots]]
        return changes

    def _generator(self, history: History, purpose: int = 0) -> torch.Generator:
        return torch.Generator().manual_seed(hash((self.seed, history.rounds_spent, purpose)))

    def _training_steps(self, history: History, slots: int) -> int:
        """Fewer where a round brings few replies to learn from, or where a step is dear."""
        by_replies = min(max(slots / 100, 0.05), 4) ** 0.5
        by_size = min(max(32**2 / history.originals[0, 0].numel(), 0.4), 1)
        return max(round(_TRAINING_STEPS * by_replies * by_size * self.effort / self._copies), 1)

    def _committee(
        self, history: History, state: State, members: Sequence[Surrogate], generator: torch.Generator
    ) -> Committee:
        return Committee(history, state, members, self._copies * len(DESIGNS), self.device, generator)

    def _members(self, history: History) -> list[Surrogate]:
        members = list({surrogate.name: surrogate for surrogate in self.surrogates}.values())
        if not members and _is_large(history):
            try:
                members = [load_timm(name) for name in FOR_LARGE_IMAGES]
            except ValueError as error:
                log.warning("%s Going on without pretrained surrogates, which will score worse.", error)
        side = max(*history.originals.shape[2:], LARGEST_SIDE)
        return [member.on(self.device).at(min(side, max(member.size))) for member in members]


def _is_large(history: History) -> bool:
    return history.originals[0, 0].numel() > LARGEST_SIDE**2


def _options(
    belief: Belief,
    pace: Pace,
    *,
    count: int,
    cap: Tensor,
    kappa: Tensor,
    banking: Tensor,
    generator: torch.Generator,
    progress: Progress,
) -> Tensor:
    """N x count x D: the solution with a different probe for each slot or, when banking, at different radii."""
    direction, radius = search(
        belief, pace, cap=cap, kappa=kappa, caution=_CAUTION * banking, generator=generator, progress=progress
    )
    exploring = (direction + pace.probe * draw_probes(belief.process, direction, count, generator)) * radius[..., None]
    if not banking.any():
        return exploring
    turns = torch.arange(count, device=radius.device)
    radii = most_promising(belief, direction, radius, cap, kappa) * (1 + 0.03 / count**0.5) ** (
        -turns / 2 * (-1) ** turns
    )
    return torch.where(banking.view(-1, 1, 1), direction * radii[..., None], exploring)
