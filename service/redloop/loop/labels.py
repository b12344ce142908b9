"""Tells from the clean replies whether the labels belong to this target. Wrong labels would score perfectly."""

from collections.abc import Sequence

from redloop.store.tables import Campaign, Image

_LEAST_SKILL = 0.2  # how far from chance toward perfect the clean accuracy must be
_ENOUGH_IMAGES = 10


def label_problem(campaign: Campaign, images: Sequence[Image]) -> str | None:
    classes = campaign.classes or 2
    answered = [
        (image.label, image.clean_prediction)
        for image in images
        if image.label is not None and image.clean_prediction is not None
    ]
    right = sum(label == prediction for label, prediction in answered)
    hint = ""
    for shift, mend in ((1, "subtract 1 from"), (-1, "add 1 to")):
        if sum(label - shift == prediction for label, prediction in answered) > max(right, len(answered) / 2):
            hint = f" The labels look off by one: {mend} each."

    # Labels and top-k replies show only some of the classes.
    if campaign.output in ("logits", "probabilities") or campaign.target.spec.class_count:
        for image in images:
            for what, value in (("label", image.label), ("goal", image.goal)):
                if value is not None and value >= classes:
                    known = f"the target has only the classes 0 to {classes - 1}"
                    return f"Image {image.name} has the {what} {value}, but {known}.{hint}"

    least = 1 / classes + _LEAST_SKILL * (1 - 1 / classes)
    near_chance = right == 0 or (len(answered) >= _ENOUGH_IMAGES and right / len(answered) < least)
    if near_chance and not campaign.options.trust_labels:
        hint = hint or " Check the order of the classes, and the layout, range and normalisation that the target takes."
        return (
            f"The target agrees with only {right} of {len(answered)} labels on the clean images, which is near "
            f"chance, so a score would mean nothing.{hint} If the labels are right, go on with --trust-labels."
        )
    return None
