"""Turn a campaign into a problem on the surrogates."""

from collections.abc import Sequence

import torch
from torch import Tensor

from redloop_models.devices import in_chunks, mixed_precision
from redloop_models.solvers import Problem
from redloop_models.strategies.history import History
from redloop_models.strategies.interface import Progress
from redloop_models.strategies.lock_and_ram.members import choose_members
from redloop_models.strategies.lock_and_ram.replies import Replies
from redloop_models.surrogates import Surrogate
from redloop_models.surrogates.ensemble import Ensemble, fit_ensemble

_FITTED_ANSWERS = 600  # the latest, and at most 6 an image


def fit_to_replies(
    surrogates: Sequence[Surrogate], history: History, replies: Replies, device: torch.device, progress: Progress
) -> Ensemble:
    members = [member.on(device) for member in choose_members(surrogates, max(history.originals.shape[2:]), device)]
    latest = torch.arange(len(history.image))[-min(_FITTED_ANSWERS, 6 * len(history.originals)) :]
    rows = torch.cat([replies.clean[history.image[latest]], latest]).unique()
    clean = torch.searchsorted(rows, replies.clean[history.image[rows]])
    return fit_ensemble(members, history.candidates[rows], replies.logits[rows], clean, progress)


@torch.no_grad()
def pose(ensemble: Ensemble, history: History, replies: Replies, image: Tensor, device: torch.device) -> Problem:
    """The ensemble, shifted for each of these images so that it agrees with the target on the original."""
    originals = history.originals[image].to(device)
    with mixed_precision(device):
        at_rest = torch.cat(in_chunks(lambda rows: ensemble(originals[rows]), len(image), ensemble.chunk))
    return Problem(
        ensemble,
        originals,
        replies.classes[image].to(device),
        targeted=history.goals is not None,
        offset=replies.logits[replies.clean[image]].to(device) - at_rest,
    )
