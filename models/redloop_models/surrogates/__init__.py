"""Local networks that stand in for the target."""

from redloop_models.surrogates.native import load_native
from redloop_models.surrogates.pretrained import load_timm
from redloop_models.surrogates.resnets import ARCHITECTURES
from redloop_models.surrogates.surrogate import Surrogate
from redloop_models.surrogates.training import train_native

__all__ = ["ARCHITECTURES", "Surrogate", "load_native", "load_timm", "train_native"]
