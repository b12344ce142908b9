"""Settles which pictures of a folder are read, and where their labels come from: sheets, class folders or nowhere.

Whatever looks like labels is used, or is named in a note or a refusal.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from redloop_models.core.outputs import class_key
from redloop_models.images.image_set import BadImages, shown, some
from redloop_models.images.labels import WrittenLabels, class_number
from redloop_models.images.listing import Listing, PictureFile, left_out
from redloop_models.images.options import FOLDER_LABELS, NO_LABELS, ReadOptions
from redloop_models.images.sheets import PictureIndex, Sheet, SheetLabels, find_sheet, looks_like_labels
from redloop_models.images.splits import EVERY_SPLIT, choose_split, split_in
from redloop_models.images.tables import SHEET_SUFFIXES, read_tables

_MAX_SHEETS = 50
_SPREADSHEETS = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".numbers")
_DATA_SUFFIXES = (*SHEET_SUFFIXES, *_SPREADSHEETS, ".npy", ".npz", ".mat", ".pkl", ".pt", ".xml", ".yaml", ".yml")
_LABEL_FILE = re.compile(r"label|truth|targets|solution", re.IGNORECASE)
_NO_LABEL_FILE = re.compile(r"submission|readme|licen[cs]e", re.IGNORECASE)
_WITHOUT = f"To go on without labels, add --labels-from {NO_LABELS}"


@dataclass(frozen=True)
class LabelledPictures:
    pictures: list[PictureFile]
    labels: WrittenLabels | None
    splits: list[str]
    split: str | None
    notes: list[str]


@dataclass
class _Sheets:
    """The files beside the pictures, sorted by what they are."""

    found: list[Sheet] = field(default_factory=list)  # they name pictures
    suspects: list[str] = field(default_factory=list)  # why each file that looks like labels cannot serve


def label_pictures(listing: Listing, options: ReadOptions) -> LabelledPictures:
    sheets = _read_sheets(listing, options)
    everything = _with_splits(listing, sheets.found)
    splits = list({picture.split for picture in everything if picture.split})
    split = choose_split(splits, options.split)
    pictures = [picture for picture in everything if split in (None, EVERY_SPLIT, picture.split)]
    paths = [listing.wrapper + picture.name for picture in pictures]

    useful = [
        each for each in sheets.found if each.offers(options.label_column) and not each.listed().isdisjoint(paths)
    ]
    if options.label_column and not useful:
        raise BadImages(f"no sheet that names these pictures has a column {shown(options.label_column)}")
    if options.labels_from not in (None, NO_LABELS, FOLDER_LABELS) and not useful:
        raise BadImages(next(iter(sheets.suspects), f"{shown(options.labels_from)} has no labels for these pictures"))
    if options.labels_from == NO_LABELS:
        labels, used, notes = None, list[Sheet](), list[str]()
    else:
        labels, used, notes = _labels(pictures, paths, everything, useful, options)
    if labels is None and sheets.suspects:
        raise BadImages(f"{sheets.suspects[0]}. {_WITHOUT}")
    if splits and (stray := [each.name for each in everything if each.split is None and split != EVERY_SPLIT]):
        notes.append(f"Left out, as they are in no split: {some(sorted(stray))}.")
    of_others = {sheet.name for sheet in sheets.found if sheet.listed().isdisjoint(paths)}
    notes += left_out(listing.others.keys() - {sheet.name for sheet in used} - of_others)
    return LabelledPictures(pictures, labels, splits, split, notes)


def _read_sheets(listing: Listing, options: ReadOptions) -> _Sheets:
    sheets, index = _Sheets(), dict[object, PictureIndex]()
    for name in _sheet_names(listing, options):
        place = PurePosixPath(name)
        says_labels = bool(options.labels_from or _LABEL_FILE.search(place.stem))
        scope = (name[: name.rfind("/") + 1], split_in(place.stem)[0])
        if scope not in index:
            index[scope] = PictureIndex(_in_scope(listing, *scope))
        try:
            sheet = find_sheet(name, read_tables(name, listing.others[name]), index[scope])
            alike = sheet is None and any(map(looks_like_labels, read_tables(name, listing.others[name])))
        except BadImages as error:
            if _is_labels_csv(name):
                raise BadImages(f"{shown(name)} {error}") from error
            if says_labels or place.suffix.lower() in (*_SPREADSHEETS, ".jsonl"):
                sheets.suspects.append(f"{shown(name)} may hold the labels, but it {error}")
            continue
        if sheet is not None and sheet.is_prose and place.suffix.lower() == ".txt" and not says_labels:
            continue
        if sheet is not None and (sheet.candidates or not says_labels):
            sheets.found.append(sheet)
        elif says_labels or alike or (scope[1] and place.suffix.lower() in _SPREADSHEETS):
            cause = "has no column of labels" if sheet else "names none of the pictures"
            problem = f"{shown(name)} looks like labels, but {cause}; it needs a header with 'filename' and 'label'"
            if _is_labels_csv(name):
                raise BadImages(problem)
            sheets.suspects.append(problem)
    return sheets


def _sheet_names(listing: Listing, options: ReadOptions) -> list[str]:
    wanted = options.labels_from
    if wanted in (NO_LABELS, FOLDER_LABELS):
        return []
    if wanted is not None:
        ending = "/" + wanted.casefold().replace("\\", "/").removeprefix("./")
        if named := [name for name in listing.others if f"/{name.casefold()}".endswith(ending)]:
            return named[:_MAX_SHEETS]
        has = some(name for name in listing.others if name.lower().endswith(_DATA_SUFFIXES)) or "no sheet"
        raise BadImages(f"there is no {shown(wanted)} in it, but {has}; a sheet must be inside the folder or zip")
    names = [name for name in listing.others if name.lower().endswith(_DATA_SUFFIXES)]
    # A file named after one picture holds its boxes or its caption.
    stems = {_stem(picture.name) for picture in listing.pictures} if names else set()
    names = [name for name in names if _stem(name) not in stems and not _NO_LABEL_FILE.search(_stem(name))]
    return sorted(names, key=lambda name: (not _is_labels_csv(name), name.count("/"), name))[:_MAX_SHEETS]


def _in_scope(listing: Listing, folder: str, split: str | None) -> list[str]:
    """A sheet is about the pictures under its own folder, if there are any, and those of the split in its name."""
    pictures = [each for each in listing.pictures if split is None or each.split in (None, split)]
    paths = [listing.wrapper + picture.name for picture in pictures]
    return [path for path in paths if path.startswith(folder)] or paths


def _with_splits(listing: Listing, sheets: Sequence[Sheet]) -> list[PictureFile]:
    """Where no folder is a split, train.csv and test.csv may divide the pictures between them."""
    listed = defaultdict[str, set[str]](set)
    for sheet in sheets:
        if split := split_in(_stem(sheet.name))[0]:
            listed[split] |= sheet.listed()
    split_of = {path: split for split, paths in listed.items() for path in paths}
    if len(listed) < 2 or len(split_of) < sum(map(len, listed.values())) or any(e.split for e in listing.pictures):
        return listing.pictures
    return [replace(picture, split=split_of.get(listing.wrapper + picture.name)) for picture in listing.pictures]


def _labels(
    pictures: Sequence[PictureFile],
    paths: Sequence[str],
    everything: Sequence[PictureFile],
    sheets: list[Sheet],
    options: ReadOptions,
) -> tuple[WrittenLabels | None, list[Sheet], list[str]]:
    """The labels, the sheets that they came from, and notes."""
    named = [sheet for sheet in sheets if _is_labels_csv(sheet.name)]
    chosen = bool(named or options.labels_from or options.label_column)
    folders = _class_folders(pictures, everything)
    by_folder = not chosen and folders is not None and all(folders) and len(set(folders)) > 1
    sheets = named or [sheet for sheet in sheets if sheet.has_label_heading] or sheets
    sheets = [sheet for sheet in sheets if not by_folder or sheet.has_label_heading or sheet.groups_pictures]
    if not sheets:
        return _from_folders(pictures, everything, folders), [], []

    read = {sheet.name: sheet.labels(options.label_column) for sheet in sheets}
    words = _merged(read, paths)
    if folders and by_folder:
        numbered = _agreement(folders, words, read)
        labels = _from_folders(pictures, everything, folders)
        return labels and replace(labels, numbered_names=numbered), sheets, []
    if missing := sorted(picture.name for picture, word in zip(pictures, words, strict=True) if not word):
        raise BadImages(f"{some(read)} has no label for {some(missing)}; add them or remove the pictures")
    first = next(iter(read.values()))
    labels = WrittenLabels(
        words,
        "sheet",
        other_words={word for each in read.values() for word in each.words},
        order=first.order,
        numbered_names={number: name for each in read.values() for number, name in each.numbered_names.items()},
        counts_from_one=first.counts_from_one,
    )
    plain = named and len(named[0].candidates) == 1
    return labels, sheets, [] if plain else [f"The labels are from {some(read)}, {first.column}."]


def _merged(read: dict[str, SheetLabels], paths: Sequence[str]) -> list[str]:
    """Each picture's label, or nothing. Sheets that cover the same picture must agree."""
    words = []
    for path in paths:
        said = {name: labels.by_picture[path] for name, labels in read.items() if path in labels.by_picture}
        if len(said) > 1 and len(set(map(class_key, said.values()))) > 1:
            raise BadImages(f"{some(said)} give {shown(path)} different labels; choose one with --labels-from")
        words.append(next(iter(said.values()), ""))
    return words


def _agreement(folders: Sequence[str], words: Sequence[str], read: dict[str, SheetLabels]) -> dict[int, str]:
    """A sheet beside class folders must group the pictures as they do. It may number or name their classes."""
    pairs = {(folder, word) for folder, word in zip(folders, words, strict=True) if word}
    if len(pairs) == len({folder for folder, _ in pairs}) == len({word for _, word in pairs}):
        stated = next(iter(read.values())).numbered_names
        numbers = [(class_number(folder), class_number(word), folder, word) for folder, word in pairs]
        if all(class_key(folder) == class_key(word) or own == said is not None for own, said, folder, word in numbers):
            return stated
        if all(own is None and said is not None for own, said, _, _ in numbers):
            return {said or 0: folder for _, said, folder, _ in numbers}
        if all(own is not None and said is None for own, said, _, _ in numbers):
            return {own or 0: word for own, _, _, word in numbers}
    raise BadImages(
        f"the folders ({some(sorted(set(folders)))}) and {some(read)} give different labels; "
        f"choose with --labels-from {shown(next(iter(read)))} or --labels-from {FOLDER_LABELS}"
    )


def _class_folders(pictures: Sequence[PictureFile], everything: Sequence[PictureFile]) -> list[str] | None:
    """Each picture's folder, or nothing where it is not straight inside one. None if there are no class folders."""
    inside = [picture.folders for picture in pictures]
    if pictures[0].split and all(inside):  # as in test/images/cat/1.png
        wrappers = {picture.folders[0] for picture in everything if picture.folders}
        if len(wrappers) == 1 and not wrappers.pop().isdecimal():
            inside = [folders[1:] for folders in inside]
    return [folders[0].strip() if len(folders) == 1 else "" for folders in inside] if any(inside) else None


def _from_folders(
    pictures: Sequence[PictureFile], everything: Sequence[PictureFile], folders: list[str] | None
) -> WrittenLabels | None:
    if folders is None:
        return None
    if misplaced := sorted(picture.name for picture, folder in zip(pictures, folders, strict=True) if not folder):
        raise BadImages(
            f"the class of {some(misplaced)} is unclear; put each picture straight into its class's folder, "
            f"or add a labels.csv. {_WITHOUT}"
        )
    others = _class_folders(everything, everything) if len(pictures) < len(everything) else None
    in_splits = {folder for folder, each in zip(others or (), everything, strict=False) if folder and each.split}
    return WrittenLabels(folders, "folders", other_words=in_splits)


def _is_labels_csv(name: str) -> bool:
    return name.casefold().rpartition("/")[2] == "labels.csv"


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]
