"""Hugging Face's parquet files, whose rows hold the pictures' own bytes."""

import io
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from redloop_models.images.folders import decode_all
from redloop_models.images.image_set import BadImages, ImageSet, check_count, shown, some
from redloop_models.images.labels import WrittenLabels, number_classes
from redloop_models.images.listing import MAX_FOLDER_ENTRIES, Files, PictureFile, in_natural_order
from redloop_models.images.options import NO_LABELS, ReadOptions
from redloop_models.images.pictures import Opener
from redloop_models.images.sampling import describe_selection, sampled
from redloop_models.images.sheets import LABEL_HEADS, heading_key, may_hold_labels
from redloop_models.images.splits import EVERY_SPLIT, choose_split, split_in

_MAX_GROUP_BYTES = 2 * 2**30
_MAX_PICTURES_BYTES = 8 * 2**30
_BATCH_ROWS = 64


@dataclass(frozen=True)
class _Shard:
    name: str
    opener: Opener
    rows: int
    image_column: str
    label_column: str | None
    labels: list[Any]
    class_names: list[str]


def read_parquet(files: Files, options: ReadOptions) -> ImageSet:
    split_of = {name: _split_of(name) for name in files}
    splits = list({split for split in split_of.values() if split})
    split = choose_split(splits, options.split)
    names = [name for name in files if split in (None, EVERY_SPLIT, split_of[name])]
    if split != EVERY_SPLIT and len(folders := {name.rpartition("/")[0] for name in names}) > 1:
        raise BadImages(f"it has parquet files in several folders ({some(sorted(folders))}); give one of those")
    shards = [_describe(name, files[name], options) for name in in_natural_order(names)]
    total = sum(shard.rows for shard in shards)
    check_count(min(total, options.sample or total, options.limit or total))
    written, label_notes = _labels(shards)
    numbered = number_classes(written, options.first_label) if written else None
    labels = numbered.labels if numbered else None
    chosen = sampled(range(total), labels, options)[: options.limit]
    with tempfile.TemporaryFile() as spool:
        pictures = list(_extract(shards, chosen, spool))
        pixels, picture_notes = decode_all(pictures, options)
    selection, notes = describe_selection(splits, split, total, bool(labels), options)
    return ImageSet(
        pixels=pixels,
        ids=chosen,
        names=[shown(picture.name) for picture in pictures],
        labels=labels and [labels[row] for row in chosen],
        class_names=numbered.class_names if numbered else None,
        labelling=numbered.labelling if numbered else None,
        selection=selection,
        from_pictures=True,
        notes=notes + (numbered.notes if numbered else []) + label_notes + picture_notes,
    )


def _split_of(name: str) -> str | None:
    """From `data/test-00000-of-00002.parquet` or `test/0000.parquet`."""
    parts = name.split("/")
    if shard := re.fullmatch(r"(\w+)-\d{5}-of-\d{5}.*", parts[-1]):
        kind, rest = split_in(shard[1])
        return kind if kind and not rest else shard[1]
    return next(filter(None, (split_in(part)[0] for part in reversed(parts))), None)


@contextmanager
def _opened(name: str, opener: Opener) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with opener() as file:
            yield pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    except BadImages:
        raise
    except Exception as error:
        raise BadImages(f"{shown(name)} cannot be read as parquet ({shown(error)}); download it again") from error


def _describe(name: str, opener: Opener, options: ReadOptions) -> _Shard:
    with _opened(name, opener) as file:
        about, schema = file.metadata, file.schema_arrow
        groups = [about.row_group(group).total_byte_size for group in range(about.num_row_groups)]
        if about.num_rows > MAX_FOLDER_ENTRIES or max(groups, default=0) > _MAX_GROUP_BYTES:
            raise BadImages(f"{shown(name)} has over {MAX_FOLDER_ENTRIES:,} rows, or a row group over 2 GB")
        images = [column.name for column in schema if _holds_pictures(column.type)]
        image_column = images[0] if len(images) == 1 else next((e for e in images if e in ("image", "img")), None)
        if image_column is None:
            raise BadImages(f"{shown(name)} needs one column of pictures, called image; it has {some(schema.names)}")
        features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        class_names = {key: value["names"] for key, value in features.items() if "names" in value}
        column = _label_column(name, schema, list(class_names), options)
        labels = file.read([column])[column].to_pylist() if column else []
        return _Shard(
            name, opener, about.num_rows, image_column, column, labels, [*map(str, class_names.get(column, []))]
        )


def _holds_pictures(kind: pyarrow.DataType) -> bool:
    if pyarrow.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind)


def _label_column(name: str, schema: pyarrow.Schema, declared: list[str], options: ReadOptions) -> str | None:
    if options.labels_from == NO_LABELS:
        return None
    if wanted := options.label_column or options.labels_from:
        if wanted not in schema.names:
            raise BadImages(f"{shown(name)} has no column {shown(wanted)}, but {some(schema.names)}")
        return wanted
    by_key = {heading_key(column): column for column in schema.names}
    if usual := next((by_key[head] for head in LABEL_HEADS if head in by_key), None):
        return usual
    if len(declared) == 1:
        return declared[0]
    if others := declared or [e.name for e in schema if not _holds_pictures(e.type) and may_hold_labels(e.name)]:
        raise BadImages(
            f"which column of {shown(name)} holds the labels: {some(others)}? "
            f"Say which with --label-column, or add --labels-from {NO_LABELS}"
        )
    return None


def _labels(shards: Sequence[_Shard]) -> tuple[WrittenLabels | None, list[str]]:
    column, order = shards[0].label_column, shards[0].class_names
    if any((shard.label_column, shard.class_names) != (column, order) for shard in shards):
        raise BadImages(f"{some(shard.name for shard in shards)} do not all have the same classes; give one data set")
    values = [value for shard in shards for value in shard.labels]
    if column is None:
        return None, []
    if all(value in (None, -1) for value in values):
        return None, [f"The column {shown(column)} is empty or -1 throughout, as where a split's labels are held back."]
    valid = range(len(order))
    for row, value in enumerate(values):
        if value in (None, -1, "") or not isinstance(value, int | float | str) or (order and value not in valid):
            raise BadImages(f"row {row} has {shown(value)} in the column {shown(column)}; give each picture one class")
    notes = [] if column == "label" else [f"The labels are from the column {shown(column)}."]
    if order and len(set(order)) == len(order) and order != [*map(str, valid)]:
        return WrittenLabels([order[int(value)] for value in values], "sheet", order=order), notes
    words = [str(int(value) if isinstance(value, bool) else value) for value in values]
    names = {} if order == [*map(str, valid)] else dict(enumerate(order))
    return WrittenLabels(words, "sheet", numbered_names=names), notes


def _extract(shards: Sequence[_Shard], chosen: Sequence[int], spool: IO[bytes]) -> Iterator[PictureFile]:
    """Copies the chosen rows' bytes to `spool`."""

    def reopen(start: int, length: int) -> IO[bytes]:
        spool.seek(start)
        return io.BytesIO(spool.read(length))

    for row, cell in _cells(shards, set(chosen)):
        content, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
        if not content:
            raise BadImages(f"row {row} holds no picture" + (f", only the path {shown(path)}" if path else ""))
        if (start := spool.tell()) + len(content) > _MAX_PICTURES_BYTES:
            raise BadImages(f"its pictures are over {_MAX_PICTURES_BYTES // 2**30} GB; take some with --sample")
        spool.write(content)
        yield PictureFile(str(path).rpartition("/")[2] if path else str(row), partial(reopen, start, len(content)))


def _cells(shards: Sequence[_Shard], chosen: set[int]) -> Iterator[tuple[int, Any]]:
    """Row groups that hold no chosen row are not read."""
    start = 0
    for shard in shards:
        with _opened(shard.name, shard.opener) as file:
            for group in range(file.num_row_groups):
                row, start = start, start + file.metadata.row_group(group).num_rows
                if chosen.isdisjoint(range(row, start)):
                    continue
                for batch in file.iter_batches(_BATCH_ROWS, [group], [shard.image_column], use_threads=False):
                    yield from ((at, cell.as_py()) for at, cell in enumerate(batch[0], row) if at in chosen)
                    row += len(batch)
