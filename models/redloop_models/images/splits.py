"""Training, validation and test splits, by the names that data sets give them."""

import re
from collections.abc import Collection, Iterable

from redloop_models.images.image_set import BadImages, shown, some

EVERY_SPLIT = "all"
_KINDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_KINDS |= dict.fromkeys(("val", "valid", "validation"), "val")
_FILLERS = {"set", "split", "data", "dataset", "image", "images", "img", "imgs"}


def words_of(name: str) -> list[str]:
    """`X_test`, `testX` and `test-00000` all have the word `test`."""
    name = re.sub(r"(?i)(train|test|val)(set|data|images|labels)", r"\1 \2", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


def split_in(name: str) -> tuple[str | None, list[str]]:
    """The one split that a name mentions, as train, val or test, and the name's other words."""
    words = words_of(name)
    kinds = {_KINDS[word] for word in words if word in _KINDS}
    return (kinds.pop(), [word for word in words if word not in _KINDS]) if len(kinds) == 1 else (None, words)


def plain_split(folder: str) -> str | None:
    """For `test` or `test_images`, but not `test_tube`."""
    kind, rest = split_in(folder)
    return kind if _FILLERS.issuperset(rest) else None


def split_folders(folders: Collection[str]) -> dict[str, str]:
    """Which of these sibling folders are splits. It takes two that are named alike, since `train` may be a class."""
    alike: dict[tuple[str, ...], dict[str, str]] = {}
    for folder in sorted(folders):
        kind, rest = split_in(folder)
        if kind:
            alike.setdefault(tuple(word for word in rest if word not in _FILLERS), {})[folder] = kind
    return next((found for found in alike.values() if len(set(found.values())) > 1), {})


def choose_split(offered: Iterable[str], wanted: str | None) -> str | None:
    """The one asked for, or else test, val or train. None where there are no splits."""
    splits = in_order(offered)
    if wanted is None:
        return next((split for split in ("test", "val", "train") if split in splits), splits[0] if splits else None)
    if wanted == EVERY_SPLIT:
        return EVERY_SPLIT if splits else None
    for split in splits:
        if split.casefold() in (wanted.casefold(), plain_split(wanted)):
            return split
    has = f"it has {some(splits)}" if splits else "it is not divided into splits, so leave out --split"
    raise BadImages(f"there is no split {shown(wanted)}; {has}")


def in_order(splits: Iterable[str]) -> list[str]:
    usual = ["train", "val", "test"]
    return sorted(set(splits), key=lambda split: (usual.index(split) if split in usual else len(usual), split))
