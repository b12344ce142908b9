"""Finds a class by its name, however a folder, a list or a reply spells it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from redloop_models.core.outputs import class_key

_WORDNET_ID = r"n\d{8}"
_WITH_ID = (
    re.compile(r"(?P<words>.+) \[(?P<id>[^\[\]]+)\]"),
    re.compile(rf"(?P<id>{_WORDNET_ID})[\s_:,-]+(?P<words>.+)"),
)


def is_wordnet_id(name: str) -> bool:
    return re.fullmatch(_WORDNET_ID, name) is not None


def with_id(words: str, class_id: str) -> str:
    """One name that is found by either part."""
    return f"{words} [{class_id}]"


def split_id(name: str) -> tuple[str, str | None]:
    """The words and the id of `tench [n01440764]` or `n01440764 tench`."""
    match = next(filter(None, (pattern.fullmatch(name) for pattern in _WITH_ID)), None)
    return (match["words"], match["id"]) if match else (name, None)


def spellings(name: str) -> list[str]:
    """How a reply might write this class."""
    words, class_id = split_id(name)
    joined = [re.sub(r"[ _-]+", joint, words) for joint in " _-"]
    return list(dict.fromkeys([words, *joined, *([class_id, f"{class_id} {words}"] if class_id else [])]))


class ClassFinder:
    """Tries the closest spelling first: the whole name, its id or first synonym, and then any synonym."""

    def __init__(self, names: Sequence[str]) -> None:
        self._tiers: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(6)]
        for position, name in enumerate(names):
            words, class_id = split_id(name.strip())
            first, *synonyms = (each.strip() for each in words.split(","))
            whole, leading = {name.strip(), words, class_id or words}, {first}
            keys = (whole, leading, {*map(class_key, whole)}, *({*map(_loose, e)} for e in (whole, leading, synonyms)))
            for tier, own in zip(self._tiers, keys, strict=True):
                for key in own - {""}:
                    tier[key].append(position)

    def find(self, name: str) -> list[int]:
        """The positions of the classes that it could be: none, one, or several that are spelt alike."""
        words, class_id = split_id(name.strip())
        for form in dict.fromkeys((name.strip(), class_id or words, words)):
            keys = (form, form, class_key(form), *[_loose(form)] * 3)
            for tier, key in zip(self._tiers, keys, strict=True):
                if key in tier:
                    return tier[key]
        return []


def _loose(name: str) -> str:
    """Underscores, commas and hyphens between letters count as spaces, and a number's leading zeros as nothing."""
    key = class_key(name)
    if key.isascii() and key.isdecimal():
        return key.lstrip("0") or "0"
    return re.sub(r"(?:[\s_,]|(?<=\w)-(?=\w))+", " ", key).strip()
