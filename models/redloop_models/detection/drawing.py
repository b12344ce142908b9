"""A picture's detections before and after the attack, side by side."""

from collections.abc import Mapping

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torchvision.ops import box_iou
from torchvision.transforms.functional import to_pil_image

from redloop_models.detection.interface import Boxes

SHOWN_SCORE = 0.5
_SIDE = 560
_GAP = 8
_RIGHT, _WRONG = "#0072b2", "#d55e00"


def side_by_side(views: list[tuple[Tensor, Boxes]], objects: Boxes, names: Mapping[int, str]) -> Image.Image:
    """A box is blue if it finds an annotated object, and orange if not."""
    panels = [_panel(picture, found, objects, names) for picture, found in views]
    width, height = panels[0].size
    canvas = Image.new("RGB", (len(panels) * (width + _GAP) - _GAP, height), "white")
    for index, panel in enumerate(panels):
        canvas.paste(panel, (index * (width + _GAP), 0))
    return canvas


def _panel(picture: Tensor, found: Boxes, objects: Boxes, names: Mapping[int, str]) -> Image.Image:
    scale = _SIDE / max(picture.shape[1:])
    panel = to_pil_image(picture).resize([max(round(scale * side), 1) for side in picture.shape[:0:-1]])
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(13)
    right = ((box_iou(found.corners, objects.corners) >= 0.5) & (found.classes[:, None] == objects.classes)).any(1)
    for row in found.scores.argsort().tolist():
        if found.scores[row] >= SHOWN_SCORE:
            corners, colour = (found.corners[row] * scale).tolist(), _RIGHT if right[row] else _WRONG
            text = f"{names.get(int(found.classes[row]), '?')[:30]} {found.scores[row]:.2f}"
            width = pen.textlength(text, font) + 6
            left, top = max(min(corners[0], panel.width - width), 0), max(corners[1] - 16, 0)
            pen.rectangle(corners, outline=colour, width=2)
            pen.rectangle((left, top, left + width, top + 16), fill=colour)
            pen.text((left + 3, top), text, fill="white", font=font)
    return panel
