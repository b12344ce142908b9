"""Finds the classes of a surrogate that a broad name such as `bird` covers."""

import re
from collections import defaultdict
from collections.abc import Sequence

from redloop_models.core import imagenet
from redloop_models.core.class_names import split_id

_FILLERS = frozenset(("and", "any", "class", "for", "label", "other", "photo", "the", "with"))
_NEGATIONS = frozenset(("no", "non", "not", "without"))

# ImageNet's order keeps most kinds together. Each run has its first number, and the words that cover it.
_RUNS = {
    0: "animal fish", 7: "animal bird", 25: "animal amphibian", 33: "animal reptile", 69: "animal spider bug",
    80: "animal bird", 101: "animal mammal", 107: "animal invertebrate", 127: "animal bird", 147: "animal mammal",
    151: "animal mammal dog puppy pet", 269: "animal mammal", 281: "animal mammal cat kitten pet", 286: "animal mammal",
    300: "animal insect bug", 327: "animal invertebrate", 330: "animal mammal", 365: "animal mammal monkey primate",
    385: "animal mammal", 389: "animal fish", 398: "object thing item product", 924: "food meal",
    936: "food vegetable", 948: "food fruit", 959: "food meal", 970: "landscape scenery", 981: "person people human",
    984: "plant flower", 991: "plant fungus mushroom", 999: "object thing item product",
}  # fmt: skip
_KINDS = list(dict.fromkeys(_RUNS.values()))
KINDS = len(_KINDS)


class Meanings:
    """A word covers the classes of that kind or, if it names no kind, those whose name or definition has it."""

    def __init__(self, class_names: Sequence[str]) -> None:
        defined, of_kind = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
        self.kinds: dict[int, int] = {}  # of the classes that are ImageNet's
        for number, name in enumerate(class_names):
            words, class_id = split_id(name)
            for word in _words(f"{words} {imagenet.definitions().get(class_id or '', '')}"):
                defined[word].add(number)
            for place in imagenet.find(class_id or name)[:1]:
                kind = _RUNS[max(first for first in _RUNS if first <= place)]
                self.kinds[number] = _KINDS.index(kind)
                for word in _words(kind):
                    of_kind[word].add(number)
        self._classes = {**defined, **of_kind}

    def share_out(self, names: Sequence[str]) -> list[list[int]]:
        """Return each name's classes. One that several cover goes to the narrowest, as to `dog` before `animal`."""
        shares, taken = [self._covered_by(name) for name in names], set[int]()
        for share in sorted(shares, key=len):
            share -= taken
            taken |= share
        return [sorted(share) for share in shares]

    def _covered_by(self, name: str) -> set[int]:
        """`not a dog` covers none."""
        words = _words(name)
        if words & _NEGATIONS:
            return set()
        return {number for word in words - _FILLERS if len(word) > 2 for number in self._classes.get(word, ())}


def _words(text: str) -> set[str]:
    """Split it, also at underscores and capitals, and drop the endings of plurals."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {re.sub("(?<=..[^su])s$", "", word) for word in words}
