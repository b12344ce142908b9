"""Whether a picture carries an invisible watermark, learnt from clean and marked examples."""

from redloop_models.forensics.watermark.metrics import summarise
from redloop_models.forensics.watermark.prediction import predict
from redloop_models.forensics.watermark.training import train

__all__ = ["predict", "summarise", "train"]
