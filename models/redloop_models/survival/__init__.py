"""Which adversarial examples outlast a transformation, after Kurakin, Goodfellow and Bengio (2016)."""

from redloop_models.survival.photographs import score_photographs
from redloop_models.survival.study import measure_survival
from redloop_models.survival.transformations import Setting, transform

__all__ = ["Setting", "measure_survival", "score_photographs", "transform"]
