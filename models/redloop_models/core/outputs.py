"""What a target says about a picture."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

MAX_CLASSES = 25_000

Output = Literal["logits", "probabilities", "top-k", "tags", "labels"]
"""`tags` are independent scores, which need not add up to anything."""


def class_key(name: str) -> str:
    """Names that differ only in Unicode form, letter case or outer spaces are one class."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


class OutputSpace(BaseModel):
    """What a target's replies have shown so far. Classes are only ever added, so each keeps its number."""

    model_config = ConfigDict(frozen=True)

    kind: Output
    classes: int
    names: tuple[str, ...] = ()  # one for each class, or none where the classes are only numbered
    aliases: tuple[tuple[str, int], ...] = ()  # other spellings under which a class may turn up
    complete: bool = True  # no further class can turn up
    certainty: float | None = None  # 1 or 100 where the scores are shares; `logits` are then log(score / certainty)

    def index_of(self, name: str) -> int | None:
        """A name spelt exactly so goes before one that is only alike."""
        return self._numbers.get(name, self._numbers.get(class_key(name)))

    def with_names(self, names: Iterable[str]) -> Self:
        """With those added that are new."""
        fresh = {class_key(name): name.strip() for name in names if self.index_of(name) is None}
        if not fresh:
            return self
        known = (*self.names, *fresh.values())
        return type(self)(**self.model_dump() | {"names": known, "classes": max(len(known), self.classes)})

    def with_aliases(self, aliases: Iterable[tuple[str, int]]) -> Self:
        return type(self)(**self.model_dump() | {"aliases": (*self.aliases, *aliases)})

    @cached_property
    def _numbers(self) -> dict[str, int]:
        numbered = [*enumerate(self.names), *((index, name) for name, index in self.aliases)][::-1]
        return {class_key(name): index for index, name in numbered} | {name: index for index, name in numbered}


@dataclass(frozen=True)
class Answers:
    """One reply, as numbers. Labels are one-hot."""

    logits: np.ndarray  # pictures x classes, float32; NaN for an unreported class, and all through a bad row
    space: OutputSpace

    @property
    def usable(self) -> np.ndarray:
        return ~np.isnan(self.logits).all(axis=1)


def stacked(rows: Sequence[np.ndarray], space: OutputSpace) -> np.ndarray:
    """Rows from before a class turned up are shorter, and did not report it."""
    logits = np.full((len(rows), space.classes), 0 if space.kind == "labels" else np.nan, np.float32)
    for wide, row in zip(logits, rows, strict=True):
        wide[: len(row)] = row
    return logits


def filled(scores: np.ndarray) -> np.ndarray:
    """An unreported class goes a little below the lowest that was reported."""
    unknown = np.isnan(scores)
    if not unknown.any():
        return scores
    return np.where(unknown, np.where(unknown, np.inf, scores).min(axis=-1, keepdims=True) - 0.1, scores)
