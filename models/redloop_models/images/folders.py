"""A folder of pictures, or its zip, as an image set."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from redloop_models.core.labelling import Labelling
from redloop_models.core.limits import MAX_PICTURE_VALUES, MIN_SIDE
from redloop_models.images.coco import Annotations
from redloop_models.images.folder_labels import label_pictures
from redloop_models.images.image_set import BadImages, ImageSet, SpooledImages, check_count, shown, some
from redloop_models.images.labels import number_classes
from redloop_models.images.listing import Listing, PictureFile, in_natural_order
from redloop_models.images.options import NO_LABELS, ReadOptions
from redloop_models.images.pictures import SUFFIXES, Opener, decode_picture, read_header
from redloop_models.images.sampling import describe_selection, sampled

# A picture of 10, 12 or 14 bits, read as 16, reaches these levels of 255.
_BRIGHTEST_AT_DEPTH = {8: 1, 10: 4, 12: 16, 14: 64}


def read_folder(listing: Listing, options: ReadOptions) -> ImageSet:
    if not listing.pictures:
        has = f", only {some(sorted(listing.others))}" if listing.others else ""
        raise BadImages(f"there are no pictures in it ({', '.join(SUFFIXES[:3])} and the like){has}")
    found = label_pictures(listing, options)
    numbered = number_classes(found.labels, options.first_label) if found.labels else None
    labels = numbered.labels if numbered else None
    paths = [picture.name for picture in found.pictures]
    positions = {paths[position]: position for position in sampled(paths, labels, options)}
    check_count(min(len(positions), options.limit or len(positions)))
    names = in_natural_order(positions)[: options.limit]
    pixels, picture_notes = decode_all([found.pictures[positions[name]] for name in names], options)
    selection, notes = describe_selection(found.splits, found.split, len(paths), bool(labels), options)
    own_labels = labels and [labels[positions[name]] for name in names]
    lone_folder = None if options.labels_from == NO_LABELS else listing.lone_folder
    return ImageSet(
        pixels=pixels,
        ids=_ids(names),
        names=[shown(name) for name in names],
        labels=own_labels,
        class_names=numbered.class_names if numbered else None,
        labelling=numbered.labelling if numbered else Labelling(lone_folder=lone_folder and shown(lone_folder)),
        selection=selection,
        from_pictures=True,
        notes=notes
        + (numbered.notes if numbered else [])
        + picture_notes
        + _in_two_classes(pixels, names, own_labels)
        + found.notes,
    )


def read_annotated(listing: Listing, file: Path | str, options: ReadOptions) -> ImageSet:
    """Read the pictures that a COCO file lists, with their true objects in place of labels."""
    inside = [name for name in listing.others if f"/{name}".endswith(f"/{Path(file).as_posix()}")]
    if isinstance(file, Path) and file.is_file():
        opener: Opener = partial(io.FileIO, file)
    elif len(inside) == 1:
        opener = listing.others[inside[0]]
    else:
        raise BadImages(f"the annotations {shown(file)} " + (f"could be {some(inside)}" if inside else "are not there"))
    known = Annotations(shown(Path(file).name), opener, listing.pictures)
    paths = list(known.listed)
    names = in_natural_order([paths[position] for position in sampled(paths, None, options)])[: options.limit]
    check_count(len(names))
    objects = known.true_objects(names)
    pixels, picture_notes = decode_all([known.pictures[name] for name in names], options)
    selection, notes = describe_selection([], None, len(paths), False, options)
    return ImageSet(
        pixels=pixels,
        ids=_ids(names),
        names=[shown(name) for name in names],
        labels=None,
        objects=objects,
        selection=selection,
        from_pictures=True,
        notes=notes + picture_notes + known.notes,
    )


def decode_all(pictures: Sequence[PictureFile], options: ReadOptions) -> tuple[SpooledImages, list[str]]:
    """One at a time, after their headers have shown that they are within the limits. With notes."""
    headers = [read_header(picture.name, picture.opener) for picture in pictures]
    channels = options.channels or (1 if all(header.grey for header in headers) else 3)
    sizes = [options.size or header.size for header in headers]
    if small := [picture.name for picture, size in zip(pictures, sizes, strict=True) if min(size) < MIN_SIDE]:
        raise BadImages(f"each side needs {MIN_SIDE} px, so these are too small: {some(small)}")
    if channels * sum(width * height for width, height in sizes) > MAX_PICTURE_VALUES:
        raise BadImages(f"the pictures are over the limit of {MAX_PICTURE_VALUES:,} values; use --sample or --resize")
    brightest: dict[str, int] = {}  # of the 16-bit ones

    def decoded() -> Iterator[np.ndarray]:
        for picture, header in zip(pictures, headers, strict=True):
            depth = options.bit_depth or 16
            levels = decode_picture(picture.name, picture.opener, channels=channels, size=options.size, bit_depth=depth)
            if header.sixteen_bit and options.bit_depth is None:
                brightest[picture.name] = int(levels.max())
            yield levels

    pixels, notes = SpooledImages(decoded(), len(pictures)), _check_depth(brightest, len(pictures))
    if options.size and (resized := sum(header.size != options.size for header in headers)):
        notes.append(f"{resized} pictures were resized to {options.size[0]}x{options.size[1]}.")
    return pixels, notes


def _in_two_classes(pixels: SpooledImages, names: Sequence[str], labels: Sequence[int] | None) -> list[str]:
    """A note that names the copies of a picture which have different labels."""
    if not labels:
        return []
    copies = defaultdict[bytes, list[int]](list)
    for position, digest in enumerate(pixels.digests):
        copies[digest].append(position)
    clashes = [
        " and ".join(names[position] for position in sorted({labels[each]: each for each in same}.values()))
        for same in copies.values()
        if len({labels[each] for each in same}) > 1
    ]
    if not clashes:
        return []
    return [f"The same picture lies in two classes, so the target must get one of them wrong: {some(clashes)}."]


def _check_depth(brightest: dict[str, int], count: int) -> list[str]:
    """Cameras and scanners keep 10, 12 or 14 bits in 16-bit files, which do not say so."""
    top = max(brightest.values(), default=255)
    depth = next((depth for depth, level in _BRIGHTEST_AT_DEPTH.items() if top <= level), 16)
    if depth <= 12 or (depth < 16 and len(brightest) == count):
        raise BadImages(
            f"the 16-bit pictures come out nearly black: the brightest pixel is {top} of 255. If they hold "
            f"{depth}-bit data, add --bit-depth {depth}; if they are meant to be so dark, add --bit-depth 16"
        )
    dark = [name for name, level in brightest.items() if level <= _BRIGHTEST_AT_DEPTH[12 if depth == 16 else 14]]
    return [f"These 16-bit pictures come out nearly black, and may hold fewer bits: {some(dark)}."] if dark else []


def _ids(names: list[str]) -> list[int]:
    """Files named by number keep it as their id."""
    stems = [name.rpartition("/")[2].rpartition(".")[0] for name in names]
    numbers = [int(stem) for stem in stems if re.fullmatch(r"[0-9]{1,15}", stem)]
    return numbers if len(set(numbers)) == len(names) else list(range(len(names)))
