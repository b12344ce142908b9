"""Find the pictures in photographs of printed sheets, cut them out square, and classify them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.transforms.functional import to_pil_image

from redloop_models.devices import choose_device
from redloop_models.images import BadImages, list_pictures
from redloop_models.images.image_set import shown, some
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor
from redloop_models.survival import destruction
from redloop_models.survival.attacks import Classifier
from redloop_models.survival.sheets import MARKER, MARKERS, Cell, Sheets, cell_box, marker_origin, markers_around, strip
from redloop_models.survival.study import logits_of
from redloop_models.survival.transformations import Setting

_SWEEP = [Setting("photograph", 1)]
_FEWEST_MARKERS = 3
_LEAST_LIKENESS = 0.6
_MOST_EXAMPLES = 4


def rectify(photo: np.ndarray, cells: Sequence[Cell]) -> Iterator[tuple[int, Tensor]]:
    """Each cell that the H x W x C photo shows whole. Its own markers place it, so a page may curl."""
    settings = cv2.aruco.DetectorParameters()
    settings.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    settings.adaptiveThreshWinSizeMax, settings.adaptiveThreshWinSizeStep = 83, 20
    corners, ids, _ = cv2.aruco.ArucoDetector(MARKERS, settings).detectMarkers(photo)
    seen = {} if ids is None else {int(key): each.reshape(4, 2) for key, each in zip(ids.ravel(), corners, strict=True)}
    square = MARKER * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    for index, cell in enumerate(cells):
        markers = [marker for marker in markers_around(index) if marker in seen]
        if len(markers) < _FEWEST_MARKERS:
            continue
        height, width = cell.pixels.shape[1:]
        left, top, right, bottom = cell_box(index, height, width)
        # Cut at about the print's resolution, and then average down, so that nothing aliases.
        fine = max(round((right - left) / width), 1) * np.array([width, height])
        on_page = np.concatenate([marker_origin(marker) + square for marker in markers])
        in_cut = (on_page - [left, top]) * fine / [right - left, bottom - top] - 0.5
        homography, _ = cv2.findHomography(np.concatenate([seen[marker] for marker in markers]), in_cut)
        if homography is not None:
            cut = cv2.warpPerspective(photo, homography, fine.tolist(), flags=cv2.INTER_CUBIC)
            cut = cv2.resize(cut, (width, height), interpolation=cv2.INTER_AREA)
            yield index, torch.from_numpy(np.atleast_3d(cut)).permute(2, 0, 1)


def score_photographs(
    classifier: Classifier, sheets: Sheets, photos: Path, out: Path, *, supervisor: Supervisor = UNSUPERVISED
) -> Summary:
    """`photos` is a picture, a folder or a zip. Lighting is left as the camera saw it."""
    cells, device = sheets.cells, choose_device()
    labels, before = (torch.tensor([getattr(cell, name) for cell in cells]) for name in ("label", "rank"))
    logits = logits_of(classifier, torch.stack([cell.pixels for cell in cells]) / 255, device)
    if (
        labels.max() >= logits.shape[1]
        or ((destruction.ranks(logits, labels) == 0) != (before == 0)).float().mean() > 0.1
    ):
        raise ValueError(f"this model's answers are not those of {shown(sheets.model)}, which the sheets were made for")
    cuts, notes = _cut_out(cells, photos, supervisor)
    found, after = sorted(cuts), torch.full((len(cells),), destruction.UNKNOWN)
    seen = logits_of(classifier, torch.stack([cuts[index] for index in found]) / 255, device)
    after[found] = destruction.ranks(seen, labels[found])

    (out / "rectified").mkdir(parents=True, exist_ok=True)
    by_image: dict[int, list[Cell]] = {}
    for index in found:
        cell = replace(cells[index], rank=int(after[index]), pixels=cuts[index])
        to_pil_image(cell.pixels).save(out / f"rectified/{index:03d}.png")
        by_image.setdefault(cell.position, []).append(cell)
    examples = []
    for number, own in enumerate(list(by_image.values())[:_MOST_EXAMPLES]):
        examples.append({"name": shown(own[0].name), "picture": f"rectified/example-{number}.png"})
        strip(own).save(out / examples[-1]["picture"])

    attacks, clean_after = [], []
    for method, epsilon in dict.fromkeys((cells[index].method, cells[index].epsilon) for index in found):
        rows = [index for index in found if (cells[index].method, cells[index].epsilon) == (method, epsilon)]
        clean = torch.zeros(len(rows))  # only images that were right are printed
        if method == "clean":
            clean_after = destruction.still_right(clean, after[rows, None], _SWEEP)
        else:
            attacks.append(
                destruction.attack_figures(shown(method), epsilon, clean, before[rows], after[rows, None], _SWEEP)
            )
    return {
        "model": shown(sheets.model),
        "images": len({cell.position for cell in cells}),
        "printed": len(cells),
        "found": len(found),
        "attacks": attacks,
        "clean_still_right": clean_after,
        "findings": destruction.findings(attacks),
        "examples": examples,
        "notes": notes,
    }


def _cut_out(cells: Sequence[Cell], photos: Path, supervisor: Supervisor) -> tuple[dict[int, Tensor], list[str]]:
    """A cell that several photographs show is taken from the first."""
    cuts: dict[int, Tensor] = {}
    unlike, useless = set(), []
    with list_pictures(photos) as listing:
        for number, picture in enumerate(listing.pictures):
            supervisor.progress(number / len(listing.pictures))
            name, photo = picture.name, picture.decode(len(cells[0].pixels)).transpose(1, 2, 0)
            own = dict(rectify(np.ascontiguousarray(photo), cells))
            alike = {index: cut for index, cut in own.items() if _likeness(cut, cells[index].pixels) >= _LEAST_LIKENESS}
            supervisor.log(f"{shown(name)}: {len(alike)} pictures")
            unlike |= own.keys() - alike.keys()
            cuts = alike | cuts
            useless += [] if own else [name]
    if not cuts:
        cause = (
            "they show other sheets than these" if unlike else "no markers were found; take sharp JPEG or PNG photos"
        )
        raise BadImages(f"no picture could be cut from {photos.name}: {cause}")
    notes = listing.notes + ([f"No sheet was found in {some(useless)}."] if useless else [])
    if unlike := unlike - cuts.keys():
        notes.append(f"{len(unlike)} pictures were covered, or are from another run's sheets, and do not count.")
    if absent := len(cells) - len(cuts) - len(unlike):
        notes.append(f"{absent} of the {len(cells)} printed pictures are in no photograph, and do not count.")
    return cuts, notes


def _likeness(cut: Tensor, printed: Tensor) -> float:
    """The correlation of their coarse detail, which lighting and blur leave alone."""
    details = []
    for pixels in (cut, printed):
        coarse = avg_pool2d(pixels.float().mean(0)[None], [max(side // 16, 1) for side in pixels.shape[1:]])
        details.append((coarse - avg_pool2d(coarse, 5, 1, 2, count_include_pad=False)).flatten())
    return float(torch.cosine_similarity(details[0], details[1], dim=0))
