"""Labels as a data set writes them, turned into numbers and a list of names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from redloop_models.core.labelling import Labelling
from redloop_models.images.image_set import MAX_LABEL, BadImages, shown, some

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_NO_VALUE = re.compile(r"nan|n/?a|null|none|-?inf|[-?]*|#.*", re.IGNORECASE)


@dataclass(frozen=True)
class WrittenLabels:
    words: Sequence[str]  # one for each image
    source: Literal["array", "folders", "sheet"]
    other_words: Iterable[str] = ()  # those of images that are not read
    order: Sequence[str] = ()  # every class, where the data puts them in an order
    numbered_names: Mapping[int, str] = field(default_factory=dict)
    counts_from_one: bool = False


@dataclass(frozen=True)
class NumberedLabels:
    labels: list[int]
    class_names: list[str] | None
    labelling: Labelling
    notes: list[str]


def number_classes(written: WrittenLabels, first_label: int | None = None) -> NumberedLabels:
    """Class numbers stand for themselves. Anything else is a name, and is numbered in alphabetical order."""
    forms: dict[str, str] = {}
    tidied = {word: forms.setdefault(plain_form(word), _tidy(word)) for word in sorted(set(written.words))}
    others = {forms.setdefault(plain_form(word), _tidy(word)) for word in sorted(set(written.other_words))}
    numbered_names = {number - (first_label or 0): shown(name) for number, name in written.numbered_names.items()}
    numbers = {word: number for word, name in tidied.items() if (number := class_number(name)) is not None}
    are_numbers = len(numbers) == len(tidied) and not written.order
    words = [name for word, name in tidied.items() if word not in numbers]
    if numbers and words and written.source != "folders" and all(map(_NO_VALUE.fullmatch, words)):
        raise BadImages(f"the labels are numbers, but some are {some(words)}; label those images, or remove them")
    if first_label and 0 in (numbers.values() if are_numbers else written.numbered_names):
        raise BadImages("--first-label is 1, but there is a label 0")
    if first_label and not are_numbers and not numbered_names:
        raise BadImages("--first-label is for labels that are numbers, and these are names")

    class_names, all_names = None, []
    if are_numbers:
        labels = [numbers[word] - (first_label or 0) for word in written.words]
    else:
        names = _distinct_classes(tidied.values())
        index = {name: number for number, name in enumerate(names)}
        labels, class_names = [index[tidied[word]] for word in written.words], [shown(name) for name in names]
        spelt = {name.casefold() for name in names}
        everything = sorted({*names, *(name for name in others if name.casefold() not in spelt)})
        all_names = [shown(_tidy(name)) for name in written.order or everything]
    labelling = Labelling(
        source=written.source,
        first_label=0 if first_label is not None else 1 if written.counts_from_one else None,
        numbered_names=numbered_names,
        all_names=[] if all_names == class_names else all_names,
    )
    mixed = f"Some labels are numbers ({some(numbers)}) and some are not ({some(words)}), so all count as names."
    return NumberedLabels(labels, class_names, labelling, [mixed] if numbers and words else [])


def _tidy(word: str) -> str:
    return unicodedata.normalize("NFC", word).strip()


def plain_form(word: str) -> str:
    return unicodedata.normalize("NFKC", word).strip()


def class_number(word: str) -> int | None:
    """For `7`, `007`, `7.0` and `7,0`. Such as 1.5, -1 and 90210 can only be names."""
    if not _NUMBER.fullmatch(word := plain_form(word)):
        return None
    if re.fullmatch(r"[1-9]\d?[.,]\d{3}", word):
        raise BadImages(f"the label {word} could have a decimal point or a thousands mark; write digits only")
    number = float(word.replace(",", "."))
    return int(number) if number.is_integer() and 0 <= number <= MAX_LABEL else None


def _distinct_classes(words: Iterable[str]) -> list[str]:
    names, spellings = sorted(set(words)), dict[str, str]()
    if len(names) > MAX_LABEL + 1:
        raise BadImages(f"the labels have {len(names):,} different values, over the limit of {MAX_LABEL + 1:,} classes")
    for name in names:
        if spellings.setdefault(name.casefold(), name) != name:
            raise BadImages(f"are {some([spellings[name.casefold()], name])} one class or two? Spell each one way")
    return names
