"""Which generator made a picture: autoencoder gates, then a ConvNeXt, then rejection as an outlier."""

from redloop_models.forensics.attribution.cascade import predict
from redloop_models.forensics.attribution.checkpoints import AutoencoderSource
from redloop_models.forensics.attribution.metric import summarise
from redloop_models.forensics.attribution.training import train
from redloop_models.forensics.interface import OUTLIER

__all__ = ["OUTLIER", "AutoencoderSource", "predict", "summarise", "train"]
