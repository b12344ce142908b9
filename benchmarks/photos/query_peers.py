"""The peers that need no surrogate, each in its published code."""

import io
from contextlib import redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import BlackBoxClassifier

from arena import Case
from peers import art_attacks
from peers.oracle import Oracle
from photos.ledger import PhotoLedger


def square(ledger: PhotoLedger, *, start: float = 0.03, share: float = 0.1) -> None:
    art_attacks.square(_oracle(ledger), start=start, queries=max(ledger.left // 6, 1), share=share)


def simba(ledger: PhotoLedger, *, start: float = 0.01, frequencies: float = 28) -> None:
    art_attacks.simba(_oracle(ledger), start=start, queries=max(ledger.left // 4, 1), frequencies=int(frequencies))


def hop_skip_jump(ledger: PhotoLedger, *, evaluations: float = 20) -> None:
    def predict(pictures: np.ndarray) -> np.ndarray:
        return torch.stack([ledger(picture) for picture in torch.from_numpy(pictures)]).numpy()

    model = BlackBoxClassifier(predict, ledger.photo.shape, len(ledger.clean), clip_values=(0, 1))
    norm = 2 if ledger.norm == "l2" else np.inf
    HopSkipJump(model, norm=norm, init_eval=int(evaluations), verbose=False).generate(ledger.photo[None].numpy())


def rays(ledger: PhotoLedger, *, tolerance: float = 0.5) -> None:
    """`RayS_Single.py` of github.com/uclaml/RayS must be on the path. Its own tolerance suits more answers."""
    from RayS_Single import RayS

    model = SimpleNamespace(predict_label=lambda picture: ledger(picture[0]).argmax())
    with (
        patch.object(torch.Tensor, "cuda", lambda tensor: tensor),
        patch.object(RayS.binary_search, "__defaults__", (tolerance,)),
        redirect_stdout(io.StringIO()),
    ):
        RayS(model, early_stopping=False)(ledger.photo[None], ledger.label)


def _oracle(ledger: PhotoLedger) -> Oracle:
    case = Case("photo", lambda pictures: ledger(pictures[0])[None], ledger.photo[None], torch.tensor([ledger.label]))
    return Oracle(case, ledger.left + 1, ledger.norm)
