"""What the surrogates saw in some answered pictures, over all images. It ties their classes to the target's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.criteria import Threshold
from redloop_models.core.history import History
from redloop_models.core.outputs import filled
from redloop_models.core.strategy import State
from redloop_models.strategies.photos.canvas import framed
from redloop_models.strategies.photos.classes import TRAITS, Contest, Vocabulary
from redloop_models.strategies.photos.committee import PhotoCommittee

_MOST = 256
_WITNESSES = 4  # clean pictures that must bear out a match of names
_AGREEMENT = 0.45
_TRANSFER = 0.5  # of a change that the surrogates see in their own example, the share that the target is taken to see


class ClassLessons:
    def __init__(self, history: History, committee: PhotoCommittee, words: Sequence[Vocabulary], state: State) -> None:
        self._history, self._committee, self._words = history, committee, words
        self._rows: list[int] = state["lesson_rows"].tolist() if "lesson_rows" in state else []
        self._traits: Tensor = state.get("lesson_traits", torch.zeros(0, len(words), TRAITS))
        # For each member: clean pictures whose class it has a namesake of, and those where it agreed.
        self._votes: Tensor = state.get("lesson_votes", torch.zeros(len(words), 2)).clone()

    @property
    def state(self) -> State:
        rows = torch.tensor(self._rows, dtype=torch.int64)
        return {"lesson_rows": rows, "lesson_traits": self._traits, "lesson_votes": self._votes.clone()}

    @property
    def matched(self) -> list[bool]:
        """For each member, whether its classes are the target's, as far as they have namesakes."""
        return (self._votes[:, 1] > _AGREEMENT * self._votes[:, 0]).tolist()

    def witness(self, images: Sequence[int]) -> None:
        """Study these images' clean pictures, until they show that the classes match."""
        for image in images:
            if not (all(self.matched) and (self._votes[:, 0] >= _WITNESSES).all()):
                self.study(self._history.rows_of(image)[0])

    def study(self, row: int) -> None:
        if row in self._rows or not self._words:
            return
        history, logits = self._history, self._committee.logits(framed(self._history.candidate(row)))
        traits = torch.stack([words.traits(own) for words, own in zip(self._words, logits, strict=True)])
        self._rows, self._traits = [*self._rows, int(row)][-_MOST:], torch.cat([self._traits, traits[None]])[-_MOST:]
        if row == self._clean(row) and history.space is not None and history.space.classes > 1:
            prediction = int(filled(history.logits([row])).argmax())
            for votes, words, own in zip(self._votes, self._words, logits, strict=True):
                if namesakes := words.namesakes(history.space, prediction):
                    votes += torch.tensor([1, bool(set(namesakes) & set(words.leading(own).tolist()))])

    def contests(self, image: int, row: int, generator: np.random.Generator) -> list[Contest]:
        """For each member, the margin that stands for the image's, with the rival that the target gave in `row`."""
        sides, contests = self._sides(image, row), []
        for place, (words, matched) in enumerate(zip(self._words, self.matched, strict=True)):
            rising, falling = ([] if side is None else self._namesakes(words, side) for side in sides)
            reference = rising if sides[0] == self._column(self._history.references[image]) else falling
            if matched and (reference or (None in sides and rising + falling)) and rising != falling:
                contests.append(words.named_contest(rising, falling))
                continue
            self.study(self._history.rows_of(image)[0])
            self.study(row)
            contests.append(words.learnt_contest(*self._evidence(image, place), generator))
        return contests

    def _namesakes(self, words: Vocabulary, column: int) -> list[int]:
        assert self._history.space is not None
        return words.namesakes(self._history.space, column)

    def _contrast(self, image: int, row: int) -> tuple[int, int]:
        history = self._history
        rising, falling = history.task.criterion.contrast(filled(history.scores([row])), history.references[[image]])
        return int(rising[0]), int(falling[0])

    def _sides(self, image: int, row: int) -> list[int | None]:
        """The target's class that must rise, and the one that must fall; None for any other class."""
        history, scores = self._history, self._history.scores([row])[0]
        # The scores of a label's rivals are all alike, so none of them is the runner-up.
        told = scores > 0 if history.labels_only else ~np.isnan(scores)
        told[history.references[image]] = True
        return [self._column(side) if told[side] else None for side in self._contrast(image, row)]

    def _column(self, side: int) -> int | None:
        """Among the target's own classes. A threshold's two sides are its score, and everything else."""
        criterion, space = self._history.task.criterion, self._history.space
        if isinstance(criterion, Threshold) and space is not None:
            return criterion.column(space) if side else None
        return int(side)

    def _clean(self, row: int) -> int:
        rows = self._history.rows_of(int(self._history.rows["image"][row]))
        return int(rows[0]) if len(rows) else row

    def _evidence(self, image: int, member: int) -> tuple[Tensor, Tensor]:
        """Traits, and the margins that they would have for this image."""
        history, traits = self._history, self._traits[:, member].clone()
        margins = history.task.criterion.margins(
            history.scores(self._rows), np.full(len(self._rows), history.references[image])
        )
        places = {each: place for place, each in enumerate(self._rows)}
        for place, each in enumerate(self._rows):
            traits[place] = torch.lerp(traits[places.get(self._clean(each), place)], traits[place], _TRANSFER)
        trusted = history.rows["trusted"][self._rows]
        return traits[trusted], torch.from_numpy(margins[trusted]).float()
