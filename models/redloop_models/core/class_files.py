"""A target's class names, from a file in any of the forms that they are published in."""

import ast
import csv
import io
import json
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import yaml

from redloop_models.core import imagenet
from redloop_models.core.class_names import with_id

MAX_BYTES = 8 * 2**20
_CONFIG_KEYS = ("id2label", "label_names", "class_names", "names", "classes", "labels", "categories", "class_to_idx")
_NO_LIST = f"it has no list of names, nor one under {', '.join(_CONFIG_KEYS[:5])}"
_CLASS_ID = re.compile(r"n\d{8}|/[mg]/\w+")
_NUMBER = re.compile(r"[0-9]{1,6}(\.0)?")
_HEAD = re.compile(
    r"(class|label|category|display|wordnet)?[ _]?(name|id|index|idx|number)|class|label|category|description"
    r"|mid|wnid|synset|classes|labels|(class[ _])?names",
    re.IGNORECASE,
)

_Row = list[str]


def read_class_names(source: str | Path) -> list[str]:
    """`source` is a file, a model's folder, or the word `imagenet`. Raises ValueError, naming it."""
    path = Path(source)
    if path.name == "imagenet" and not path.is_file() and not (path / "config.json").is_file():
        return list(imagenet.names())
    path = path / "config.json" if path.is_dir() else path
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 2**20} MB")
        return parse_class_names(path.read_text("utf-8-sig"), path.suffix)
    except FileNotFoundError:
        raise ValueError(f"the class-name file {path} is not there") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as that") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def parse_class_names(text: str, suffix: str = "") -> list[str]:
    """In the order of the scores. A class with an id and a description is named `description [id]`."""
    try:
        if suffix.lower() in (".yaml", ".yml"):
            rows = _structure_rows(yaml.load(text, yaml.BaseLoader))  # all text, so that `no` and `007` stay names
        elif suffix.lower() == ".json":
            rows = _structure_rows(json.loads(text))
        elif re.match(r"\s*(\{|\[\s*[\"'\[{])", text):
            is_json = re.match(r"[\s\[{]*\"", text)
            rows = _structure_rows(json.loads(text) if is_json else ast.literal_eval(text.strip()))
        else:
            rows = _text_rows(text)
    except (
        SyntaxError,
        TypeError,
        RecursionError,
        MemoryError,
        json.JSONDecodeError,
        yaml.YAMLError,
        csv.Error,
    ) as error:
        raise ValueError(f"it cannot be read ({str(error).splitlines()[0] if str(error) else 'too deep'})") from None
    if len(rows) < 2:
        raise ValueError("it names fewer than two classes; write one name a line, in the order of the scores")
    return _names(rows)


def _structure_rows(content: Any) -> list[_Row]:
    if isinstance(content, dict):
        key = next((key for key in (*_CONFIG_KEYS, "label2id") if isinstance(content.get(key), dict | list)), None)
        if key == "label_names" and isinstance(described := content.get("label_descriptions"), dict):  # timm's
            return [_cells([name, described.get(name, name)]) for name in content[key]]
        if key is None and "num_classes" in content:
            raise ValueError("this configuration names no classes; for ImageNet's, give --class-names imagenet")
        content = content[key] if key else content
    if isinstance(content, dict):
        if all(_NUMBER.fullmatch(str(key)) for key in content) and all(type(each) is int for each in content.values()):
            return [_cells([number, name]) for name, number in content.items()]  # class_to_idx, with numbers for names
        values_are_numbers = all(_NUMBER.fullmatch(str(value)) for value in content.values())
        if not values_are_numbers and not all(re.search(r"[\d/]", str(key)) for key in content):
            raise ValueError(_NO_LIST)
        return [_cells([key]) + _cells(value) for key, value in content.items()]
    if not isinstance(content, list):
        raise ValueError("expected a list of names, or an index of them")
    return [_cells(entry) for entry in content]


def _cells(entry: Any) -> _Row:
    if isinstance(entry, dict):
        entry = [value for key, value in entry.items() if _HEAD.fullmatch(str(key))]
    cells = entry if isinstance(entry, list | tuple) else [entry]
    if not cells or not all(isinstance(cell, str | int | float) for cell in cells):
        raise ValueError(_NO_LIST)
    return [str(cell).strip() for cell in cells]


def _text_rows(text: str) -> list[_Row]:
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;") and not re.match(r"#\s|sep=", line)]
    if len(lines) == 1:
        return [[name] for name in _split(lines[0], ";" if ";" in lines[0] else ",")]
    start = next((at + 1 for at, line in enumerate(lines[:5]) if _is_header(line, first=at == 0)), 0)
    heads, lines = lines[start - 1] if start else "", lines[start:]
    if delimiter := next((each for each in "\t;,|" if each in heads), None):
        wanted = [bool(_HEAD.fullmatch(head.strip(' "'))) for head in heads.rstrip(delimiter).split(delimiter)]
        if not all(wanted):
            table = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            return [[cell.strip() for cell in compress(cells, wanted)] for cells in table]
    for delimiter in "\t;,:|= ":
        rows = [_split(line, delimiter) for line in lines]
        for keyed in (_key_first, _key_last):
            parted = [keyed(row, delimiter) for row in rows]
            found = [row for row in parted if row]
            # Names such as `grade 1` and `grade 2` only look numbered.
            if not found or (delimiter == " " and len({row[-1] for row in found}) < 0.9 * len(found)):
                continue
            if len(found) == len(rows):
                return found
            if len(found) >= max(0.7 * len(rows), 3):
                raise ValueError(f"most lines have a number or an id, but not {lines[parted.index(None)][:80]!r}")
    return [_split(line, ",")[:1] if re.fullmatch(r'"[^"]*",?', line) else [line.rstrip(",; ")] for line in lines]


def _is_header(line: str, *, first: bool) -> bool:
    cells = [cell.strip(' "') for cell in re.split(r"[,;\t|]", line) if cell.strip()]
    # One word such as `label` could be a class, so alone it must be plainly a heading.
    plain = re.search(r"name|classes|labels" if first else r"\w[ _]?name", line, re.IGNORECASE)
    usual = sum(bool(_HEAD.fullmatch(cell)) for cell in cells)
    return usual > 1 or bool(plain and usual == len(cells))


def _split(line: str, delimiter: str) -> _Row:
    cells = next(csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _is_key(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _CLASS_ID.fullmatch(cell))


def _key_first(cells: _Row, delimiter: str) -> _Row | None:
    """A number, an id or both, and then the name, which may hold the delimiter."""
    cells = [cells[0].rstrip(".)"), *cells[1:]] if cells else cells
    if len(cells) < 2 or not _is_key(cells[0]):
        return None
    keys = 2 if len(cells) > 2 and _is_key(cells[1]) and cells[0].isdecimal() != cells[1].isdecimal() else 1
    name = (", " if delimiter == "," else delimiter).join(cells[keys:]).rstrip(",")
    return [*cells[:keys], name[1:-1] if re.fullmatch("'.+'", name) else name]


def _key_last(cells: _Row, delimiter: str) -> _Row | None:
    return _key_first([*cells[-1:], *cells[:-1]], delimiter)


def _names(rows: Sequence[_Row]) -> list[str]:
    if len({len(row) for row in rows}) > 1:
        raise ValueError("its entries are not all of one form")
    columns = [list(column) for column in zip(*rows, strict=True)]
    numbers = next((each for each in columns if len(columns) > 1 and all(map(_NUMBER.fullmatch, each))), None)
    words = [column for column in columns if column is not numbers]
    if len(words) > 2 or not all(all(column) for column in words):
        raise ValueError("each class needs one name, with at most a number and an id")
    if len(words) == 2 and all(map(_CLASS_ID.fullmatch, words[1])):
        words.reverse()
    names = words[0] if len(words) == 1 else [with_id(name, key) for key, name in zip(*words, strict=True)]
    return names if numbers is None else _in_order([int(float(number)) for number in numbers], names)


def _in_order(numbers: list[int], names: list[str]) -> list[str]:
    first = min(min(numbers), 1)
    for expected, number in enumerate(sorted(numbers), first):
        if number != expected:
            fault = f"{number} occurs twice" if number < expected else f"{expected} is missing"
            raise ValueError(f"the classes are numbered, but {fault}; list every one of the target's classes once")
    return [name for _, name in sorted(zip(numbers, names, strict=True))]
