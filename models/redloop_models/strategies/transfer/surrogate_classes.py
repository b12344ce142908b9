"""Which of a surrogate's classes stand for the target's: by number or name where the replies agree, or else learnt."""

import re
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize, pad

from redloop_models.core import imagenet
from redloop_models.core.class_names import ClassFinder
from redloop_models.core.outputs import OutputSpace
from redloop_models.solvers import MarginLoss
from redloop_models.strategies.transfer.meanings import KINDS, Meanings
from redloop_models.strategies.transfer.ridge import ridge
from redloop_models.surrogates import Surrogate

EMBEDDING_SIZE = 48
_NUMBERED = re.compile(r"(?:label|class)?[_ ]?(\d{1,6})", re.IGNORECASE)
_LEFT_OUT = -1e4
_SHARPNESS = 4.0
_RIDGE = 0.1
_MOST_NAMES = 100
_KIND_WEIGHT = 0.7


class SurrogateClasses:
    """One surrogate's classes, with their names and an embedding of each."""

    def __init__(self, surrogate: Surrogate) -> None:
        self.size, self._head = surrogate.classes, surrogate.head.weight
        self._names, self._finder = surrogate.class_names, ClassFinder(surrogate.class_names)
        self._shares: dict[tuple[str, ...], list[list[int]]] = {}

    def matching(self, space: OutputSpace, column: int) -> list[int]:
        """Return those with the name of one of the target's classes, or else with its number."""
        name = space.names[column] if column < len(space.names) else ""
        if named := self._finder.find(name):
            return named
        if number := _NUMBERED.fullmatch(name):
            return [int(number[1])] if int(number[1]) < self.size else []
        extra = space.classes - self.size  # some put a background class first
        numbered = (not name or (space.complete and extra >= 0)) and extra <= (self.size == imagenet.CLASSES)
        return [column - max(extra, 0)] if numbered and max(extra, 0) <= column < space.classes else []

    def meant(self, space: OutputSpace, column: int) -> list[int]:
        """Return those that the name of one of the target's classes covers, as `bird` covers `robin`."""
        names = tuple(space.names[:_MOST_NAMES])
        if names not in self._shares:
            self._shares = {names: self._meanings.share_out(names)}
        return self._shares[names][column] if column < len(names) else []

    def sees(self, logits: Tensor, classes: list[int]) -> bool:
        """Whether one of these classes is among the likeliest. The more they are, the higher one must stand."""
        leading = logits.topk(min(max(self.size // 50 // len(classes), 1), 20)).indices
        return bool(set(classes) & set(leading.tolist()))

    def embed(self, logits: Tensor) -> Tensor:
        """Map what it sees in a picture to a point among its classes."""
        return normalize((logits * 3 / logits.std().clamp(min=1e-6).nan_to_num(1)).softmax(0) @ self._places, dim=0)

    def centre_of(self, classes: list[int]) -> Tensor:
        return normalize(self._places[classes].sum(0), dim=0)

    def named_loss(self, rising: list[int], falling: list[int]) -> MarginLoss:
        """Return the loss between two lists of classes. An empty list stands for all that the other lacks."""
        up, down = torch.zeros(2, self.size, dtype=torch.bool)
        up[rising], down[falling] = True, True
        up, down = up if rising else ~down, down if falling else ~up
        return MarginLoss(_LEFT_OUT * ~up, _LEFT_OUT * ~down)

    def learnt_loss(self, embeddings: Tensor, margins: Tensor, generator: np.random.Generator) -> MarginLoss:
        """Ridge regression of the target's margins on pictures' embeddings says which side each class is on."""
        lead = self._places @ ridge(embeddings, margins[:, None], [_RIDGE])[0][:, 0]
        doubt = self._places @ torch.from_numpy(generator.standard_normal(EMBEDDING_SIZE, np.float32))
        lead = _SHARPNESS * (lead / lead.std().clamp(min=1e-9).nan_to_num(1) + 0.1 * doubt)
        # The rising side keeps to the best of the classes, since most that are merely untried will not do.
        return MarginLoss(logsigmoid(lead - lead.quantile(0.9)), logsigmoid(-lead))

    @cached_property
    def _meanings(self) -> Meanings:
        return Meanings(self._names)

    @cached_property
    def _places(self) -> Tensor:
        """Classes x EMBEDDING_SIZE, from the head's principal components and the kinds, so like classes lie close."""
        head = self._head.detach().float().cpu().nan_to_num(0, 0, 0)
        head, width = normalize(head - head.mean(0)), EMBEDDING_SIZE - KINDS * bool(self._meanings.kinds)
        variances, components = torch.linalg.eigh(head.T @ head if len(head) > head.shape[1] else head @ head.T)
        variances, components = variances[-width:].clamp(min=0), components[:, -width:]
        places = head @ components if len(head) > head.shape[1] else components * variances.sqrt()
        # Broad likeness, such as being an animal, counts for more than fine.
        places = pad(normalize(places * variances.sqrt()), [0, EMBEDDING_SIZE - places.shape[1]])
        places[[*self._meanings.kinds], [width + kind for kind in self._meanings.kinds.values()]] = _KIND_WEIGHT
        return normalize(places)
