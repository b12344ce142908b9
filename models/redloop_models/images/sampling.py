"""Which images of a set are read: a seeded sample, balanced by class."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence

from redloop_models.images.image_set import Selection
from redloop_models.images.options import ReadOptions
from redloop_models.images.splits import EVERY_SPLIT, in_order


def sampled(names: Sequence[object], labels: Sequence[Hashable] | None, options: ReadOptions) -> list[int]:
    """Positions, in rising order. Classes take turns, and within a class the order is that of a hash of the name.

    So a sample does not depend on the order of the files or on a library's generator, and holds every smaller one.
    """
    if options.sample is None or options.sample >= len(names):
        return list(range(len(names)))
    lots = [hashlib.blake2b(f"{options.sample_seed} {name!a}".encode(), digest_size=8).digest() for name in names]
    seen, turns = Counter[Hashable](), []
    for position in sorted(range(len(names)), key=lots.__getitem__):
        label = labels[position] if labels else None
        turns.append((seen[label], lots[position], position))
        seen[label] += 1
    return sorted(position for _, _, position in sorted(turns)[: options.sample])


def describe_selection(
    splits: Sequence[str], split: str | None, total: int, labelled: bool, options: ReadOptions
) -> tuple[Selection, list[str]]:
    """What was taken of `total` images in the split, and the notes that say so."""
    notes, splits = [], in_order(splits)
    if split == EVERY_SPLIT:
        notes.append(f"Read every split: {', '.join(splits)}.")
    elif split is not None:
        others = ", ".join(each for each in splits if each != split)
        notes.append(f"Read the {split} split." + (f" --split chooses another: {others}." if others else ""))
    is_sample = options.sample is not None and options.sample < total
    if is_sample:
        how = ", balanced by class," if labelled else ""
        notes.append(f"Took a sample of {options.sample:,} of {total:,} images{how} with seed {options.sample_seed}.")
    return Selection(splits, split, total if is_sample else None), notes
