"""Fit and calibrate a detector on some rows of a training set."""

from dataclasses import replace

import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from redloop_models.forensics.watermark.detector import Detector
from redloop_models.forensics.watermark.fine_tuning import Budget, Crops, fine_tune
from redloop_models.forensics.watermark.fusion import Calibration, Expert, calibrate
from redloop_models.forensics.watermark.residual import ResidualExpert
from redloop_models.forensics.watermark.template import TemplateExpert
from redloop_models.forensics.watermark.traces import TrainingSet
from redloop_models.supervision import Supervisor

FOLDS = 5


def folds(pictures: TrainingSet, rows: Tensor, seed: int) -> list[tuple[Tensor, Tensor]]:
    """Rows to learn from and rows held back. Copies of one scene stay on one side."""
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed % 2**32)
    splits = splitter.split(rows.numpy(), pictures.marked[rows].numpy(), pictures.scenes[rows].numpy())
    return [(rows[seen], rows[held]) for seen, held in splits]


def fit_detector(
    pictures: TrainingSet, rows: Tensor, budget: Budget | None, seed: int, supervisor: Supervisor
) -> Detector:
    """Each expert is calibrated on rows that it did not learn from. With a budget, the dual stream joins them."""
    splits, quick_share = folds(pictures, rows, seed), 0.05 if budget else 1
    template_scores, residual_scores = torch.zeros(2, len(pictures.marked))
    for done, (seen, held) in enumerate(splits):
        supervisor.progress(quick_share * done / (FOLDS + 1))
        template, residual = _quick_experts(pictures, seen)
        template_scores[held] = template.score(pictures.traces.patterns[held])
        residual_scores[held] = residual.score(pictures.traces.grains[held])
    calibrations: dict[Expert, Calibration] = {
        "template": calibrate(template_scores[rows].numpy(), pictures.marked[rows].numpy()),
        "residual": calibrate(residual_scores[rows].numpy(), pictures.marked[rows].numpy()),
    }
    supervisor.progress(quick_share * FOLDS / (FOLDS + 1))
    template, residual = _quick_experts(pictures, rows)
    network = None
    if budget:
        # A network is too dear to train once a fold, so the rows that stop it early also calibrate it.
        seen, held = max(splits, key=lambda split: int(pictures.marked[split[1]].long().bincount(minlength=2).min()))
        crops = Crops(pictures.traces.crops, pictures.marked)
        network, scores = fine_tune(crops[seen], crops[held], budget, seed, within(supervisor, quick_share, 1))
        calibrations["dual_stream"] = calibrate(scores.numpy(), pictures.marked[held].numpy())
    return Detector(template, residual, network, calibrations)


def within(supervisor: Supervisor, start: float, stop: float) -> Supervisor:
    """For a step that takes this stretch of the progress."""
    return replace(supervisor, progress=lambda share: supervisor.progress(start + share * (stop - start)))


def _quick_experts(pictures: TrainingSet, rows: Tensor) -> tuple[TemplateExpert, ResidualExpert]:
    traces, marked, scenes = pictures.traces, pictures.marked[rows], pictures.scenes[rows]
    patterns = [traces.patterns[row] for row in rows.tolist()]  # views: a copy would double the memory
    return (
        TemplateExpert.fit(patterns, pictures.products[rows][:, rows], marked, scenes),
        ResidualExpert.fit(traces.grains[rows], pictures.handled[rows], marked, scenes),
    )
