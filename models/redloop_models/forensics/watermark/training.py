"""Fit a detector, and cross-validate it."""

from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold

from redloop_models.forensics.examples import Example
from redloop_models.forensics.interface import UNSUPERVISED, Summary, Supervisor
from redloop_models.forensics.model_files import Header, save_model
from redloop_models.forensics.watermark.metrics import is_marked, summarise_scores
from redloop_models.forensics.watermark.template import match, noise


def train(
    examples: list[Example],
    out: Path,
    *,
    dual_stream: bool | None = None,
    epochs: int | None = None,
    seed: int = 0,
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    if dual_stream or epochs:
        raise ValueError("the dual stream is not available yet")
    labels = [example.label or "" for example in examples]
    marked = np.array([is_marked(label) for label in labels])
    if min(marked.sum(), (~marked).sum()) < 10:
        raise ValueError("training needs at least 10 pictures in clean/ and 10 in watermark/; add more")
    rows = []
    for example in examples:
        supervisor.progress(len(rows) / len(examples))
        rows.append(noise(example.decode()))
    noises, scores = torch.stack(rows), np.zeros(len(rows))
    for seen, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(marked, marked):
        scores[held] = match(noises[held], noises[seen[marked[seen]]], noises[seen[~marked[seen]]]).numpy()
    save_model(out, Header(kind="watermark"), {"marked": noises[marked], "clean": noises[~marked]})
    return summarise_scores(labels, scores)
