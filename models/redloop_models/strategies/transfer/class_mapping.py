"""Ties the surrogates' classes to the target's, from what they saw in answered pictures of all the images."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.criteria import Threshold
from redloop_models.core.history import History
from redloop_models.core.outputs import filled
from redloop_models.core.strategy import State
from redloop_models.strategies.base import as_tensor, resized
from redloop_models.strategies.transfer.gradients import Loss, member_logits
from redloop_models.strategies.transfer.members import Member
from redloop_models.strategies.transfer.ridge import ridge
from redloop_models.strategies.transfer.surrogate_classes import EMBEDDING_SIZE, SurrogateClasses
from redloop_models.surrogates.bare import BareBackbone

_MOST = 256  # pictures
_LARGEST_SIDE = 378
_VOTES = 4  # clean pictures that must bear out a match of names
_AGREEMENT = 0.45
_FEATURE_RIDGE = 0.1
_NAME_WEIGHT = 1.5  # a class's name counts for about two pictures
_TRANSFER = 0.5  # of a change that the surrogates see in their own example, the share that the target is taken to see


class ClassMapping:
    def __init__(self, history: History, members: Sequence[Member], state: State) -> None:
        self._history, self._members = history, members
        self._classes = classes = [SurrogateClasses(member.surrogate) for member in members]
        # What one set of surrogates saw is of no use to another, as after a download that failed only once.
        state = state if len(state.get("mapping.votes", ())) == len(members) else {}
        self._rows: list[int] = state["mapping.rows"].tolist() if "mapping.rows" in state else []
        self._embeddings: Tensor = state.get("mapping.embeddings", torch.zeros(0, len(classes), EMBEDDING_SIZE))
        # For each member: clean pictures whose class it has a match for, and those where it agreed.
        self._votes: Tensor = state.get("mapping.votes", torch.zeros(len(classes), 2)).clone()
        self._features: list[dict[int, Tensor]] = [{} for _ in members]  # of those that have no classes, by row

    @property
    def state(self) -> State:
        rows = torch.tensor(self._rows, dtype=torch.int64)
        return {"mapping.rows": rows, "mapping.embeddings": self._embeddings, "mapping.votes": self._votes.clone()}

    @property
    def matched(self) -> list[bool]:
        """For each member, whether its classes are the target's, as far as their names match or cover them."""
        return (self._votes[:, 1] > _AGREEMENT * self._votes[:, 0]).tolist()

    def verify(self, images: Sequence[int]) -> None:
        """Observe these images' clean pictures, until they show that the classes match."""
        for image in images:
            if not (all(self.matched) and (self._votes[:, 0] >= _VOTES).all()):
                self.observe(self._history.rows_of(image)[0])

    def observe(self, row: int) -> None:
        if row in self._rows or not self._classes:
            return
        history, picture = self._history, self._picture(row)
        logits = [member_logits(member, picture).nan_to_num(0, 0, 0) for member in self._members]
        embeddings = torch.stack([classes.embed(own) for classes, own in zip(self._classes, logits, strict=True)])
        self._rows, self._embeddings = (
            [*self._rows, int(row)][-_MOST:],
            torch.cat([self._embeddings, embeddings[None]])[-_MOST:],
        )
        if row == self._clean(row) and history.space is not None and history.space.classes > 1:
            prediction = int(filled(history.logits([row])).argmax())
            for votes, classes, own in zip(self._votes, self._classes, logits, strict=True):
                if matching := self._matching(classes, prediction):
                    votes += torch.tensor([1, classes.sees(own, matching)])

    def losses(self, image: int, row: int, generator: np.random.Generator) -> list[Loss]:
        """Return, for each member, the loss that stands for the criterion, against the rival in `row`."""
        sides, losses = self._sides(image, row), list[Loss]()
        for place, (classes, matched) in enumerate(zip(self._classes, self.matched, strict=True)):
            rising, falling = ([] if side is None else self._matching(classes, side) for side in sides)
            # No class stands for all the others, but a goal must be known.
            is_aimless = not rising and sides[0] is not None and sides[0] == self._history.references[image]
            is_bare = isinstance(self._members[place].surrogate, BareBackbone)
            if matched and not (is_bare or is_aimless) and rising != falling:
                losses.append(classes.named_loss(rising, falling))
                continue
            self.observe(self._history.rows_of(image)[0])
            self.observe(row)
            if is_bare:
                losses.append(self._feature_loss(image, place))
            else:
                pictures, names = self._evidence(image, self._embeddings[:, place]), self._meanings(image, classes)
                embeddings, margins = (torch.cat(each) for each in zip(pictures, names, strict=True))
                losses.append(classes.learnt_loss(embeddings, margins, generator))
        return losses

    def _matching(self, classes: SurrogateClasses, column: int) -> list[int]:
        assert self._history.space is not None
        return classes.matching(self._history.space, column) or classes.meant(self._history.space, column)

    def _sides(self, image: int, row: int) -> list[int | None]:
        """Return the target's class that must rise, and the one that must fall; None for any other class."""
        history, scores = self._history, self._history.scores([row])[0]
        # The scores of a label's rivals are all alike, so none of them is the runner-up.
        told = scores > 0 if history.labels_only else ~np.isnan(scores)
        told[history.references[image]] = True
        sides = history.task.criterion.contrast(filled(scores[None]), history.references[[image]])
        return [self._column(int(side[0])) if told[side[0]] else None for side in sides]

    def _column(self, side: int) -> int | None:
        """Find a side among the target's own classes. A threshold's two sides are its score, and all else."""
        criterion, space = self._history.task.criterion, self._history.space
        if isinstance(criterion, Threshold) and space is not None:
            return criterion.column(space) if side else None
        return int(side)

    def _clean(self, row: int) -> int:
        rows = self._history.rows_of(int(self._history.rows["image"][row]))
        return int(rows[0]) if len(rows) else row

    def _feature_loss(self, image: int, member: int) -> Loss:
        """Return a linear head for a member that has no classes. It starts as the way out of the image's features."""
        history, kept = self._history, self._features[member]
        for row in set(kept) - set(self._rows):
            del kept[row]
        for row in set(self._rows) - set(kept):
            kept[row] = member_logits(self._members[member], self._picture(row)).nan_to_num(0, 0, 0)
        features, margins = self._evidence(image, torch.stack([kept[row] for row in self._rows]))
        centre, clean = features.mean(0) * (len(features) > 2), int(history.rows_of(image)[0])
        own = kept.get(clean, centre) - centre
        prior = own * min(float(history.rows["margin"][clean]), -1e-3) / own.square().sum().clamp(min=1e-12)
        residuals = margins - (features - centre) @ prior
        head = prior + ridge(features - centre, (residuals - residuals.mean())[:, None], [_FEATURE_RIDGE])[0][:, 0]
        return lambda output, temperature: output @ head

    def _meanings(self, image: int, classes: SurrogateClasses) -> tuple[Tensor, Tensor]:
        """Return what each of the target's class names means, and the margin of a typical picture of it."""
        history, space = self._history, self._history.space
        assert space is not None
        meant = {column: classes.meant(space, column) for column in range(len(space.names))}
        embeddings = {column: classes.centre_of(each) for column, each in meant.items() if each}
        if not embeddings:
            return torch.zeros(0, EMBEDDING_SIZE), torch.zeros(0)
        # A typical answer for a class is the image's own, with that class in the first place.
        own = filled(history.logits([history.rows_of(image)[0]]))[0]
        logits = np.tile(own, (len(embeddings), 1))
        for answer, column in zip(logits, embeddings, strict=True):
            answer[[own.argmax(), column]] = own[[column, own.argmax()]]
        scores, references = history.task.criterion.scores(logits, space), history.references[[image] * len(logits)]
        margins = torch.from_numpy(history.task.criterion.margins(scores, references)).float()
        return _NAME_WEIGHT * torch.stack([*embeddings.values()]), _NAME_WEIGHT * margins

    def _picture(self, row: int) -> Tensor:
        picture = as_tensor(self._history.candidate(row))
        return resized(picture, [min(side, _LARGEST_SIDE) for side in picture.shape[1:]])

    def _evidence(self, image: int, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pictures' embeddings, and the margins that they would have for this image."""
        history, embeddings = self._history, embeddings.clone()
        margins = history.task.criterion.margins(
            history.scores(self._rows), np.full(len(self._rows), history.references[image])
        )
        places = {each: place for place, each in enumerate(self._rows)}
        for place, each in enumerate(self._rows):
            embeddings[place] = torch.lerp(
                embeddings[places.get(self._clean(each), place)], embeddings[place], _TRANSFER
            )
        trusted = history.rows["trusted"][self._rows]
        return embeddings[trusted], torch.from_numpy(margins[trusted]).float()
