"""Turn a campaign into a problem on the surrogates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from redloop_models.core.history import History
from redloop_models.core.outputs import filled
from redloop_models.core.strategy import Progress
from redloop_models.devices import in_chunks, mixed_precision
from redloop_models.solvers import Problem
from redloop_models.solvers.problem import contest
from redloop_models.surrogates import Surrogate
from redloop_models.surrogates.ensemble import Ensemble, fit_ensemble

_FITTED_ANSWERS = 600  # the latest, and at most 6 an image


def fit_to_replies(members: Sequence[Surrogate], history: History, progress: Progress) -> Ensemble:
    latest = np.arange(max(len(history) - min(_FITTED_ANSWERS, 6 * len(history.open)), 0), len(history))
    latest = latest[history.rows["trusted"][latest]]
    rows = np.union1d(_clean_rows(history, history.rows["image"][latest]), latest)
    images = history.rows["image"][rows]
    clean = np.searchsorted(rows, _clean_rows(history, images))
    shapes = {tuple(history.task.shapes[image]) for image in images.tolist()}
    side, channels = max(max(member.size) for member in members), max(shape[0] for shape in shapes)

    def read(row: int) -> Tensor:
        pixels = torch.tensor(history.candidate(row))[None]
        if len(shapes) == 1 and max(pixels.shape[2:]) <= side:
            return pixels
        return interpolate(pixels, (side, side), mode="bilinear", antialias=True).expand(-1, channels, -1, -1)

    scores = torch.from_numpy(filled(history.scores(rows)))
    return fit_ensemble(members, torch.cat([read(row) for row in rows.tolist()]), scores, torch.tensor(clean), progress)


@torch.no_grad()
def pose(ensemble: Ensemble, history: History, images: np.ndarray, device: torch.device) -> Problem:
    """The ensemble, shifted for each of these images of one shape so that it agrees with the target on the original."""
    originals = torch.from_numpy(np.stack([history.original(image) for image in images.tolist()])).to(device)
    with mixed_precision(device):
        at_rest = torch.cat(in_chunks(lambda rows: ensemble(originals[rows]), len(images), ensemble.chunk))
    scores = torch.from_numpy(filled(history.scores(_clean_rows(history, images)))).to(device)
    targeted, place = contest(history.task.criterion, at_rest.shape[1])
    return Problem(
        ensemble,
        originals,
        torch.from_numpy(history.references[images]).to(device),
        targeted=targeted,
        offset=scores[:, : at_rest.shape[1]] - at_rest,
        place=place,
        norm=history.task.distance.name,
    )


def _clean_rows(history: History, images: np.ndarray) -> np.ndarray:
    return np.array([history.rows_of(image)[0] for image in images.tolist()], np.int64)
