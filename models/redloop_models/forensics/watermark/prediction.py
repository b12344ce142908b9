"""Score pictures with a saved detector, one at a time, so that no score depends on another picture."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from redloop_models.forensics.interface import PictureVerdict
from redloop_models.forensics.watermark.detector import WatermarkDetector
from redloop_models.forensics.watermark.fusion import fuse
from redloop_models.forensics.watermark.traces import Traces
from redloop_models.images import BadImages, PictureFile
from redloop_models.supervision import UNSUPERVISED, Supervisor


def predict(
    model: Path, examples: Sequence[PictureFile], *, supervisor: Supervisor = UNSUPERVISED
) -> Iterator[PictureVerdict]:
    """One verdict for each example, in order."""
    detector = WatermarkDetector.load(model)
    for done, example in enumerate(examples):
        supervisor.progress(done / len(examples))
        try:
            picture = example.decode()
        except BadImages as error:
            yield PictureVerdict(name=example.name, problem=str(error))
            continue
        (score,), (expert,) = fuse(detector.consult(Traces.of(picture, detector.viewer)), detector.calibrations)
        if not 0 <= score <= 1:
            raise ValueError(f"{model.name} is damaged: it gives {example.name} no finite score; train it again")
        yield PictureVerdict(name=example.name, score=float(score), stage=expert)
