"""What `redloop target check` prints."""

from collections.abc import Sequence

from redloop.schemas.checks import CheckedImage, CheckView

_MOST_CLASSES = 20


def print_check(check: CheckView) -> int:
    """Returns the exit status: 2 where the user's files or settings are at fault, and 1 where the target is."""
    if check.classes:
        print(f"The {sum(each.count for each in check.classes):,} images have {len(check.classes):,} classes:")
        rows = [(each.name, str(each.count), each.target_class or "?") for each in check.classes[:_MOST_CLASSES]]
        _print_table(("label", "images", "target's class"), rows)
        if more := len(check.classes) - len(rows):
            print(f"  and {more:,} more")
        print()
    if check.images:
        _print_table(("image", "label", "target's answer", ""), [_image_row(image) for image in check.images])
        print()
    for note in check.notes:
        print(f"Note: {note}")
    print("\n".join(check.findings))
    return 0 if check.usable else 2 if check.fault in ("ambiguous", "labels") else 1


def _image_row(image: CheckedImage) -> tuple[str, ...]:
    answer = (image.answer or "no answer") + ("" if image.share is None else f" ({image.share:.3g})")
    return image.name, image.label or "none", answer, {True: "agrees", False: "differs", None: ""}[image.agrees]


def _print_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [min(max(map(len, column)), 40) for column in zip(heads, *rows, strict=True)]
    for row in (heads, *rows):
        print(("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip())
