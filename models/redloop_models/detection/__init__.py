"""Dense Adversary Generation against object detectors, and what it does to their mAP."""

from redloop_models.detection.annotations import open_scenes
from redloop_models.detection.detr import Detr
from redloop_models.detection.faster_rcnn import FasterRcnn
from redloop_models.detection.interface import Detector
from redloop_models.detection.study import attack_detector

__all__ = ["Detector", "Detr", "FasterRcnn", "attack_detector", "open_scenes"]
