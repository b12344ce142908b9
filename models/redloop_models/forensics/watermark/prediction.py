"""Score pictures with a saved detector, one at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from redloop_models.forensics.examples import Example
from redloop_models.forensics.interface import UNSUPERVISED, Supervisor, Verdict
from redloop_models.forensics.model_files import Header, load_model
from redloop_models.forensics.watermark.template import match, noise
from redloop_models.images import BadImages


def predict(model: Path, examples: Sequence[Example], *, supervisor: Supervisor = UNSUPERVISED) -> Iterator[Verdict]:
    _, tensors = load_model(model, Header, "watermark")
    for done, example in enumerate(examples):
        supervisor.progress(done / len(examples))
        try:
            score = match(noise(example.decode())[None], tensors["marked"], tensors["clean"])
        except BadImages as error:
            yield Verdict(name=example.name, problem=str(error))
        else:
            yield Verdict(name=example.name, score=float(score), stage="template")
