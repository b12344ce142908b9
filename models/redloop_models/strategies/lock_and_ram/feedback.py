"""The feedback loop: each reply moves its image's phase, epsilon and kappa."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from redloop_models.strategies.history import History, Phase
from redloop_models.strategies.interface import State
from redloop_models.strategies.lock_and_ram.replies import Replies

_FIRST_EPSILON = 0.025  # per pixel, as in the score
_RAM_EPSILON = 1.5
_RAM_KAPPA = 2.0
_REFINE_KAPPA = 1.4
_REFINE_EPSILON = 0.93  # of the best norm: the most that a fresh attempt may use
_PATIENCE = 10  # answers without a gain, after which an image is locked


@dataclass(frozen=True)
class Feedback:
    """One entry an image. Only answers move it, so a lost round is tried again."""

    answers: Tensor  # how many have been taken into account
    epsilon: Tensor  # of the next attempt by BS-PGD
    kappa: Tensor
    stalled: Tensor  # answers since the best last improved
    dialling: Tensor  # whether the candidate is the best example scaled down, and not a fresh attempt
    too_small: Tensor  # the row of the largest scaling of the best example that failed; -1 for none

    @classmethod
    def restore(cls, state: State, history: History) -> "Feedback":
        if "answers" in state:
            return cls(**{name: state[name] for name in cls.__dataclass_fields__})
        zeros = torch.zeros(len(history.originals), dtype=torch.long)
        epsilon = torch.full(zeros.shape, _FIRST_EPSILON * history.originals[0].numel() ** 0.5)
        return cls(zeros, epsilon, torch.zeros(zeros.shape), zeros.clone(), zeros.bool(), zeros - 1)

    def after(self, history: History, replies: Replies) -> "Feedback":
        answers = torch.bincount(history.image, minlength=len(history.originals))
        tried = (answers > self.answers) & (answers > 1)
        gained = tried & (replies.best == replies.latest)
        missed = tried & ~gained
        fooled = history.best_norm.isfinite()

        rammed = (self.epsilon * _RAM_EPSILON).clamp(max=history.originals[0].numel() ** 0.5)
        epsilon = torch.where(fooled, _REFINE_EPSILON * history.best_norm, rammed.where(missed, self.epsilon))
        # Kappa starts at the typical clean margin, so that the scale of the logits does not matter.
        typical = replies.margin[replies.clean[history.answered]].abs().median().clamp(min=1e-6)
        kappa = self.kappa.where(self.kappa > 0, typical)
        rise = torch.where(fooled, _REFINE_KAPPA, _RAM_KAPPA)
        kappa = kappa * torch.where(tried & ~self.dialling, torch.where(gained, 1 / _REFINE_KAPPA, rise), 1)
        too_small = torch.where(missed & self.dialling, replies.latest, self.too_small)
        updated = Feedback(
            answers=answers,
            epsilon=epsilon,
            kappa=kappa.clamp(max=1000 * typical),
            stalled=(self.stalled + (missed & fooled)) * ~gained,
            dialling=self.dialling,
            too_small=too_small.where(~gained | self.dialling, -1),
        )
        worth_dialling = updated.boundary(history, replies) < _REFINE_EPSILON * history.best_norm
        return replace(updated, dialling=fooled & worth_dialling & (history.overrides.phase != Phase.RAM))

    def boundary(self, history: History, replies: Replies) -> Tensor:
        """How far the best example can be scaled down, by interpolating margins. With labels alone, this bisects."""
        inside = self.too_small.where(self.too_small >= 0, replies.clean)
        short, excess = -replies.margin[inside], replies.margin[replies.best]
        share = (short / (short + excess)).nan_to_num(0.5).clamp(0.25, 1)
        return 1.02 * torch.lerp(history.norms[inside], history.norms[replies.best], share)

    def phase(self, history: History) -> Tensor:
        own = torch.where(self.stalled >= _PATIENCE, Phase.LOCKED, Phase.REFINE)
        own = own.where(history.best_norm.isfinite(), Phase.RAM)
        return history.overrides.phase.where(history.overrides.phase >= 0, own)
