"""Tells from the clean replies whether the labels belong to this target. Wrong labels would score perfectly."""

from collections.abc import Sequence

from redloop.store.tables import Campaign, Image

_LEAST_SKILL = 0.2  # how far from chance toward perfect the clean accuracy must be
_ENOUGH_IMAGES = 10
_TRUST = "If the labels are right, go on with --trust-labels."


def label_problem(campaign: Campaign, images: Sequence[Image]) -> str | None:
    pairs = [
        (image.label, image.clean_prediction)
        for image in images
        if image.label is not None and image.clean_prediction is not None
    ]
    # Labels and top-k replies show only some of the classes.
    complete = campaign.output in ("logits", "probabilities") or campaign.target.spec.class_count
    highest = max(max(image.label or 0, image.goal or 0) for image in images) if complete else 0
    return misfit(pairs, campaign.classes or 2, highest=highest, trusted=campaign.options.trust_labels)


def misfit(
    pairs: Sequence[tuple[int, int]], classes: int, *, highest: int, trusted: bool = False, way_out: str = _TRUST
) -> str | None:
    """`pairs` are a label and the clean prediction; `highest` is the highest class that the user named."""
    right = sum(label == prediction for label, prediction in pairs)
    hint = ""
    for shift, mend in ((1, "subtract 1 from"), (-1, "add 1 to")):
        if sum(label - shift == prediction for label, prediction in pairs) > max(right, len(pairs) / 2):
            hint = f" The labels look off by one: {mend} each."
    if highest >= classes:
        return f"A label or goal is {highest}, but the target has only the classes 0 to {classes - 1}.{hint}"

    least = 1 / classes + _LEAST_SKILL * (1 - 1 / classes)
    if not trusted and (right == 0 or (len(pairs) >= _ENOUGH_IMAGES and right / len(pairs) < least)):
        hint = hint or " Check the order of the classes, and the layout, range and normalisation that the target takes."
        return (
            f"The target agrees with only {right} of {len(pairs)} labels on the clean images, which is near "
            f"chance, so a score would mean nothing.{hint} {way_out}"
        )
    return None
