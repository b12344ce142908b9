"""What a stored file holds, and so which jobs can take it."""

from enum import StrEnum


class Holds(StrEnum):
    PICTURES = "pictures"  # a zip of them
    PICTURE = "picture"
    ARRAYS = "arrays"  # .npz, .npy or parquet
    TORCH = "torch"  # from torch.save: images or weights, which only unpickling could tell apart
    WEIGHTS = "weights"  # safetensors
    SURROGATE = "surrogate"
    DETECTOR = "detector"
    ATTRIBUTION_MODEL = "attribution-model"
    WATERMARK_MODEL = "watermark-model"
    ANNOTATIONS = "annotations"
    SHEETS = "sheets"  # a survival job's results, with its sheets to print
    RESULTS = "results"  # any other job's
    TABLE = "table"
    OTHER = "other"
