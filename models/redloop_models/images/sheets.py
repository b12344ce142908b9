"""One sheet of labels: which pictures its rows name, and which of its columns hold the labels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from redloop_models.core.outputs import class_key
from redloop_models.images.image_set import BadImages, shown, some
from redloop_models.images.labels import class_number, plain_form
from redloop_models.images.listing import is_picture
from redloop_models.images.splits import plain_split
from redloop_models.images.tables import Row

# Headings, without case, spaces or punctuation. The first two are in order of preference.
_FILE_HEADS = ("filename", "file", "imagename", "image", "path", "filepath", "imagepath", "imageid", "name", "id")
LABEL_HEADS = (
    *("label", "labels", "truelabel", "class", "classid", "classname", "category", "target", "y"),
    *("labelid", "labelname", "labelidx", "labelindex", "classidx", "classindex", "classlabel", "classes"),
    *("categoryid", "categoryname", "trueclass", "groundtruth", "ytrue", "gt", "finelabel", "synset", "wnid"),
)
_OTHER_HEADS = re.compile(
    r"|unnamed\d*|index|idx|row|no|nr|text|captions?|prompt|description|notes?|comments?|\w*url|\w*licen[cs]e\w*"
    r"|author\w*|title|credit|source|date\w*|time\w*|width|height|\w*size|bytes|md5|sha\d*|hash|checksum|split|fold"
    r"|set|subset|dataset|usage|pred\w*|score|confidence|[xy](\d|min|max)|targetclass"
)
_ONE_HOT = {"0": False, "1": True, "false": False, "true": True, "": False}
_MEASURE = re.compile(r"[-+.,\d]+")
_TITLE_ROWS = 20


class PictureIndex:
    """Finds the pictures that a cell may name: by path, by file name, without the suffix, or as a number."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name, self._by_stem = defaultdict(list), defaultdict(list)
        for path in paths:
            name = _plain(path).rpartition("/")[2]
            self._by_name[name].append(path)
            self._by_stem[stem := name.rpartition(".")[0]].append(path)
            if stem.isdecimal() and stem.startswith("0") and stem != "0":  # spreadsheets drop leading zeros
                self._by_stem[f"#{stem.lstrip('0') or 0}"].append(path)

    def __len__(self) -> int:
        return sum(map(len, self._by_name.values()))

    def __contains__(self, cell: str) -> bool:
        return bool(self._named(_plain(cell).rpartition("/")[2]))

    def find(self, cell: str, folder: str) -> tuple[tuple[int, int], list[str]]:
        """How closely the best pictures fit, and those pictures. `folder` is the sheet's own."""
        *wanted, name = _plain(cell).split("/")
        fits = defaultdict(list)
        for path in self._named(name):
            own = _plain(path).split("/")[:-1]
            pairs = list(zip(reversed(wanted), reversed(own), strict=False))
            shared = next((at for at, (left, right) in enumerate(pairs) if left != right), len(pairs))
            if shared < len(pairs) and _splits(wanted) and _splits(own) and not _splits(wanted) & _splits(own):
                continue
            fits[
                shared == len(pairs), 4 * shared + 2 * (path == folder + cell) + f"/{path}".endswith(f"/{cell}")
            ].append(path)
        return max(fits.items(), default=((0, 0), []))

    def _named(self, name: str) -> list[str]:
        return self._by_name.get(name) or self._by_stem.get(name) or self._by_stem.get(f"#{name}") or []


@dataclass(frozen=True)
class SheetLabels:
    by_picture: dict[str, str]
    words: set[str]  # of every row, whether or not its picture is there
    column: str  # in words, for a note
    order: list[str] = field(default_factory=list)
    numbered_names: dict[int, str] = field(default_factory=dict)
    counts_from_one: bool = False


@dataclass(frozen=True)
class Sheet:
    """A table in which one column names pictures."""

    name: str
    heads: list[str]  # empty cells where there is no header
    rows: list[Row]
    file_column: int
    pictures: PictureIndex

    @cached_property
    def keys(self) -> list[str]:
        return [heading_key(head) for head in self.heads]

    @property
    def has_label_heading(self) -> bool:
        return any(key in LABEL_HEADS for key in self.keys)

    @cached_property
    def candidates(self) -> list[int]:
        """The columns that could hold labels."""
        headed = any(self.heads)
        return [
            column
            for column, key in enumerate(self.keys)
            if column != self.file_column and any(self._cells(column)) and (not headed or may_hold_labels(key))
        ]

    @property
    def is_prose(self) -> bool:
        """Text that happens to mention a picture."""
        entries = sum(_is_entry(cells, self.file_column, self.pictures) for _, cells in self.rows)
        return not self.has_label_heading and entries < min(
            0.8 * (len(self.rows) + any(self.heads)), len(self.pictures)
        )

    @property
    def groups_pictures(self) -> bool:
        """Its one other column has values that repeat, as classes do."""
        return len(self.candidates) == 1 and len(set(self._cells(self.candidates[0]))) < len(self.rows)

    def offers(self, column: str | None) -> bool:
        return bool(self.candidates) if column is None else heading_key(column) in self.keys

    def listed(self) -> set[str]:
        return {picture for _, _, pictures in self._matches for picture in pictures}

    def labels(self, wanted: str | None) -> SheetLabels:
        column = self._label_column(wanted)
        if column is None:
            hot = self._one_hot_columns()
            order = [self.heads[each] for each in hot]
            words = [self._hot_class(row, hot) for row in self.rows]
            return SheetLabels(self._by_picture(words), set(order), "its one-hot columns", order if any(order) else [])
        partner, numbered_names = self._partner(column)
        words = self._cells(column)
        if len(set(map(class_key, numbered_names.values()))) < len(numbered_names) and not _MEASURE.fullmatch(
            max(words)
        ):
            column, words = partner, self._cells(partner)  # only the numbers tell the twins apart
        # The NIPS 2017 set keeps 0 for a background class.
        nips = {"imageid", "truelabel", "targetclass"} <= {*self.keys} and self.keys[column] == "truelabel"
        return SheetLabels(
            self._by_picture(words),
            set(words) - {""},
            f"its column {shown(self.heads[column] or column + 1)}",
            numbered_names=numbered_names,
            counts_from_one=nips and "0" not in words,
        )

    def _cells(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.rows]

    def _label_column(self, wanted: str | None) -> int | None:
        """None for a one-hot sheet."""
        key = heading_key(wanted) if wanted else next((key for key in LABEL_HEADS if key in self._candidate_keys), None)
        if key is not None and not wanted and self.keys.index(key) in (hot := self._one_hot_columns()) and len(hot) > 2:
            return None
        if key is not None:
            if self.keys.count(key) > 1:
                raise BadImages(f"{shown(self.name)}: two columns are called {key}; keep one")
            return self.keys.index(key)
        if len(self.candidates) == 1:
            return self.candidates[0]
        if len(self.candidates) == 2 and _pairs(*map(self._cells, self.candidates)):
            return self.candidates[0]
        if self._one_hot_columns():
            return None
        if not any(self.heads):
            worded = [each for each in self.candidates if not all(map(_MEASURE.fullmatch, self._cells(each)))]
            if len(worded) == 1:  # beside the corners of a box
                return worded[0]
            raise BadImages(f"{shown(self.name)} needs a header with the columns 'filename' and 'label'")
        choice = some(self.heads[column] for column in self.candidates)
        raise BadImages(
            f"{shown(self.name)} names the pictures, but which of its columns holds the labels: {choice}? "
            "Say which with --label-column, or leave it out with --labels-from none"
        )

    @property
    def _candidate_keys(self) -> set[str]:
        return {self.keys[column] for column in self.candidates}

    def _partner(self, column: int) -> tuple[int, dict[int, str]]:
        """A column of names beside this one of numbers, or the reverse, and each number's name."""
        for other in self.candidates:
            if other != column and (pairs := _pairs(self._cells(column), self._cells(other))):
                return other, pairs
            if other != column and {self.keys[column], self.keys[other]} in _SAME_THING:
                both = set(zip(self._cells(column), self._cells(other), strict=True))
                if len({left for left, right in both if left and right}) < len({e for e in both if all(e)}):
                    heads = f"{shown(self.heads[column])} and {shown(self.heads[other])}"
                    raise BadImages(f"{shown(self.name)}: the columns {heads} disagree; mend one, or remove it")
        return column, {}

    def _one_hot_columns(self) -> list[int]:
        # A class may be called `text` or `y`, so the values decide here, and not the headings.
        columns = [
            column
            for column, key in enumerate(self.keys)
            if column != self.file_column and (key or not any(self.heads)) and key not in ("fold", "index", "id")
            if any(cells := self._cells(column)) and all(_hot(cell) is not None for cell in set(cells))
        ]
        single = sum(
            sum(bool(_hot(cells[each])) for each in columns if each < len(cells)) == 1 for _, cells in self.rows
        )
        return columns if len(columns) > 1 and single > len(self.rows) / 2 else []

    def _hot_class(self, row: Row, columns: Sequence[int]) -> str:
        line, cells = row
        hot = [
            self.heads[each] or str(at) for at, each in enumerate(columns) if each < len(cells) and _hot(cells[each])
        ]
        if len(hot) > 1 and cells[self.file_column] in self.pictures:
            raise BadImages(f"{shown(self.name)}, line {line}: it marks {some(hot)}; give each picture one class")
        return hot[0] if len(hot) == 1 else ""

    @cached_property
    def _matches(self) -> list[tuple[int, tuple[int, int], list[str]]]:
        folder = self.name[: self.name.rfind("/") + 1]
        found = ((at, *self.pictures.find(cell, folder)) for at, cell in enumerate(self._cells(self.file_column)))
        return [match for match in found if match[2]]

    def _by_picture(self, words: Sequence[str]) -> dict[str, str]:
        """Of several rows that could name a picture, the one that gives the most of its path counts."""
        labels: dict[str, str] = {}
        best: dict[str, tuple[int, int]] = {}
        for at, fit, pictures in sorted(self._matches, key=lambda match: match[1], reverse=True):
            place = f"{shown(self.name)}, line {self.rows[at][0]}: {shown(self.rows[at][1][self.file_column])}"
            # A row whose folders differ from a picture's is about another file, if that picture has a row of its own.
            pictures = [picture for picture in pictures if fit[0] or not best.get(picture, fit)[0]]
            if len(pictures) > 1:
                raise BadImages(f"{place} could be {some(sorted(pictures))}; give the path")
            for picture in pictures if words[at] else ():
                best.setdefault(picture, fit)
                if plain_form(labels.setdefault(picture, words[at])) != plain_form(words[at]):
                    raise BadImages(f"{place} already has the label {shown(labels[picture])}")
        return labels


_SAME_THING = [
    {stem + left, stem + right}
    for stem in ("label", "class", "category")
    for left, right in (("", "id"), ("", "name"), ("id", "name"))
]


def find_sheet(name: str, tables: Iterable[list[Row]], pictures: PictureIndex) -> Sheet | None:
    """The table in which a column names the most pictures, if any does."""
    best, most = None, (0, False, False)
    for rows in tables:
        for sheet, named in _readings(name, rows, pictures):
            merit = (named, len(sheet.heads) > 1, len({len(cells) for _, cells in sheet.rows}) == 1)
            if merit > most:
                best, most = sheet, merit
        if best is not None and best.has_label_heading:
            break
    return best


def may_hold_labels(head: str) -> bool:
    key = heading_key(head)
    return key not in _FILE_HEADS and not _OTHER_HEADS.fullmatch(key)


def looks_like_labels(rows: Sequence[Row]) -> bool:
    """It has the usual header, or pictures' names with something beside them."""
    named = [cells for _, cells in rows[:_TITLE_ROWS] if len(cells) > 1 and any(map(is_picture, cells))]
    return _usual_header(rows) is not None or len(named) > len(rows[:_TITLE_ROWS]) / 2


def _readings(name: str, rows: list[Row], pictures: PictureIndex) -> Iterator[tuple[Sheet, int]]:
    """A reading for each column that might name the pictures, with how many it does name."""
    start = _usual_header(rows)
    if start is not None:
        keys = [heading_key(cell) for cell in rows[start][1]]
        usual = [keys.index(head) for head in _FILE_HEADS if head in keys]
        for column in usual:
            if named := _count_named(rows[start + 1 :], column, pictures):
                yield Sheet(name, rows[start][1], rows[start + 1 :], column, pictures), named
                return
    if start is None:
        widths = [sum(map(bool, cells)) for _, cells in rows[:_TITLE_ROWS]]
        start = next((at for at, width in enumerate(widths) if width >= min(2, *widths[-1:])), 0)
    width = max((len(cells) for _, cells in rows[start : start + _TITLE_ROWS]), default=0)
    for column in range(min(width, 8)):
        if named := _count_named(rows[start:], column, pictures):
            # Titles may come before the header, and the header before rows for pictures that are not there.
            first = next(at for at in range(start, len(rows)) if _is_entry(rows[at][1], column, pictures))
            above = [cells for _, cells in rows[start:first]]
            usual_heads = (cells for cells in above if heading_key("".join(cells[column : column + 1])) in _FILE_HEADS)
            heads = next(usual_heads, above[-1] if above else [])
            if heading_key("".join(heads[column : column + 1])) not in LABEL_HEADS:
                yield Sheet(name, [*heads, *[""] * (width - len(heads))], rows[first:], column, pictures), named


def _is_entry(cells: Sequence[str], column: int, pictures: PictureIndex) -> bool:
    cell = cells[column] if column < len(cells) else ""
    return cell in pictures or is_picture(cell) or (" " not in cell and any(map(str.isdigit, cell)))


def _usual_header(rows: Sequence[Row]) -> int | None:
    for at, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        keys = {heading_key(cell) for cell in cells}
        if keys.intersection(_FILE_HEADS) and keys.intersection(LABEL_HEADS):
            return at
    return None


def _count_named(rows: Sequence[Row], column: int, pictures: PictureIndex) -> int:
    return sum(cell in pictures for cell in {cells[column] for _, cells in rows if column < len(cells)})


def _pairs(left: Sequence[str], right: Sequence[str]) -> dict[int, str]:
    """Names by number, if one column has class numbers and the other a name for each."""
    both = {(plain_form(one), plain_form(other)) for one, other in set(zip(left, right, strict=True)) if one and other}
    for pairs in (both, {(other, one) for one, other in both}):
        if all(re.fullmatch(r"\d+([.,]0{1,2})?", number) for number, _ in pairs):
            names = {class_number(number): name for number, name in pairs}
            distinct = len(set(names.values())) >= 0.9 * len(names)  # not all: ImageNet has two cranes
            worded = not all(_MEASURE.fullmatch(name) for name in names.values())
            if len(names) == len(pairs) and None not in names and distinct and worded:
                return {number or 0: name for number, name in names.items()}
    return {}


def _hot(cell: str) -> bool | None:
    return _ONE_HOT.get(re.sub(r"([.,]0*)?(e[-+]?0+)?$", "", _plain(cell)))


def _splits(folders: Iterable[str]) -> set[str]:
    return set(filter(None, map(plain_split, folders)))


def heading_key(head: str) -> str:
    return re.sub(r"[\W_]", "", head.casefold())


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")
