"""Local networks that stand in for the target.

timm and torchvision are imported where they are used. They take seconds, and many campaigns need neither.
"""

from redloop_models.surrogates.native import load_native
from redloop_models.surrogates.pretrained import load_timm
from redloop_models.surrogates.resnets import ARCHITECTURES
from redloop_models.surrogates.surrogate import Surrogate
from redloop_models.surrogates.training import train_native

__all__ = ["ARCHITECTURES", "Surrogate", "load_native", "load_timm", "train_native"]
