"""Labels from words, and from a `labels.csv` as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from redloop_models.images.image_set import MAX_LABEL, BadImages, shown, some

MAX_CSV_BYTES = 16 * 2**20
_NUMBER = r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?"
_FILE_HEADS = ("filename", "file", "imagename", "image", "path", "filepath", "imagepath", "imageid", "name", "id")
_LABEL_HEADS = ("label", "labels", "truelabel", "class", "classid", "classname", "category", "target", "y")

_Rows = list[tuple[int, list[str]]]


def number_classes(words: Sequence[str]) -> tuple[list[int], list[str] | None]:
    """Numbers stand for themselves. Names are numbered alphabetically, as torchvision's ImageFolder does."""
    distinct = dict.fromkeys(words)
    numbers = {word: _whole_number(word) for word in distinct if re.fullmatch(_NUMBER, word)}
    if len(numbers) == len(distinct):
        return [numbers[word] for word in words], None
    if numbers:
        named = some(word for word in distinct if word not in numbers)
        raise BadImages(f"some labels are numbers ({some(numbers)}) and some are names ({named}); use one kind")
    names = sorted(distinct)
    spellings: dict[str, str] = {}
    for name in names:
        if spellings.setdefault(name.casefold(), name) != name:
            raise BadImages(f"are {some([spellings[name.casefold()], name])} one class or two? Spell each one way")
    index = {name: number for number, name in enumerate(names)}
    return [index[word] for word in words], [shown(name) for name in names]


def read_labels_csv(content: bytes, pictures: Sequence[str]) -> list[str]:
    """Each picture's label. A row may name its picture by path, by file name or without the suffix."""
    if len(content) > MAX_CSV_BYTES:
        raise BadImages(f"labels.csv is over {MAX_CSV_BYTES // 2**20} MB")
    try:
        text = content.decode("utf-8-sig")
        tables = [_rows(text, delimiter) for delimiter in ",;\t|"]
    except UnicodeDecodeError as error:
        raise BadImages("labels.csv is not UTF-8; save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise BadImages(f"labels.csv cannot be read: {error}") from error

    known = defaultdict(set)
    for picture in pictures:
        for alias in (picture, PurePosixPath(picture).name, PurePosixPath(picture).stem):
            known[_plain(alias)].add(picture)
    layout = next(filter(None, map(_by_header, tables)), None) or next(
        ((rows, 0, 1) for rows in tables if any(len(cells) == 2 and _plain(cells[0]) in known for _, cells in rows)),
        None,
    )
    if layout is None:
        raise BadImages("labels.csv needs a header with the columns 'filename' and 'label'")

    rows, file_column, label_column = layout
    labels: dict[str, str] = {}
    for line, cells in rows:
        name, label = (cells[column] if column < len(cells) else "" for column in (file_column, label_column))
        matches = known.get(_plain(name)) or known.get(PurePosixPath(_plain(name)).name, set())
        matches = {name} if name in matches else matches
        if len(matches) > 1:
            raise BadImages(f"labels.csv, line {line}: {shown(name)} could be {some(sorted(matches))}; give the path")
        for picture in matches if label else ():
            if labels.setdefault(picture, label) != label:
                raise BadImages(
                    f"labels.csv, line {line}: {shown(name)} already has the label {shown(labels[picture])}"
                )
    if missing := [picture for picture in pictures if picture not in labels]:
        raise BadImages(f"labels.csv has no label for {some(missing)}; add them or remove the pictures")
    return [labels[picture] for picture in pictures]


def _whole_number(word: str) -> int:
    if re.fullmatch(r"[1-9]\d?[.,]\d{3}", word):
        raise BadImages(f"the label {word} could have a decimal point or a thousands mark; write digits only")
    number = float(word.replace(",", "."))
    if not (number.is_integer() and 0 <= number <= MAX_LABEL):
        raise BadImages(f"the label {shown(word)} is not a whole number from 0 to {MAX_LABEL}")
    return int(number)


def _rows(text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if any(cells)]


def _by_header(rows: _Rows) -> tuple[_Rows, int, int] | None:
    for index, (line, cells) in enumerate(rows[:20]):
        heads = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
        file_head, label_head = (
            next((head for head in usual if head in heads), "") for usual in (_FILE_HEADS, _LABEL_HEADS)
        )
        if file_head and label_head:
            if heads.count(label_head) > 1:
                raise BadImages(f"labels.csv, line {line}: two columns are called {label_head}; keep one")
            return rows[index + 1 :], heads.index(file_head), heads.index(label_head)
    return None


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")
