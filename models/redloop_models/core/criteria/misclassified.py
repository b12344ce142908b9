"""Any wrong class."""

from typing import Any, Self

import numpy as np

from redloop_models.core.criteria.criterion import Criterion, rivals


class Misclassified(Criterion):
    name = "misclassified"

    @classmethod
    def chosen_by(cls, options: Any) -> Self:
        return cls()

    def contrast(self, scores: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rivals(scores, references), references

    def describe(self) -> str:
        return "Any wrong class comes first"
