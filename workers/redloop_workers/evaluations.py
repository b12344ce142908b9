"""DAG and survival on files. Python, the command line and the jobs all come through here.

Each function fills the folder `out`, summary.json and report.html included, and returns the summary.
"""

from pathlib import Path

from torch import nn

from redloop.errors import BadInput, as_bad_input
from redloop.reports.evaluations import write_evaluation
from redloop.rounds.labels import misfit
from redloop.schemas.evaluations import DagOptions, SurvivalOptions
from redloop_models import detection, survival
from redloop_models.detection import Detector, Detr, FasterRcnn, detr
from redloop_models.devices import choose_device
from redloop_models.images import read_images
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor
from redloop_models.surrogates import Surrogate, load_native, load_timm
from redloop_models.survival.sheets import Sheets
from redloop_workers.model_folders import model_folder

Model = str | Path | nn.Module
"""A published model's name, the path of its weights, or the network itself."""


def run_dag(
    images: Path,
    annotations: Path,
    model: Model | Detector,
    out: Path,
    options: DagOptions | None = None,
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    options = options or DagOptions()
    with as_bad_input(), detection.open_scenes(images, annotations, limit=options.limit) as data:
        summary = detection.attack_detector(
            model if isinstance(model, Detector) else _detector(model, options.size),
            data,
            out,
            class_names=options.classes,
            supervisor=supervisor,
            **options.model_dump(include={"method", "label", "steps", "seed"}),
        )
    return write_evaluation("dag", summary | {"size": options.size}, out)


def run_survival(
    images: Path, model: Model, out: Path, options: SurvivalOptions | None = None, supervisor: Supervisor = UNSUPERVISED
) -> Summary:
    """A model that knows its input size gets the images at that size, unless the options give another."""
    options = options or SurvivalOptions()
    with as_bad_input():
        name, network = _classifier(model)
        size = options.size or (network.size[::-1] if isinstance(network, Surrogate) else None)
        found = read_images(images, size=size, channels=options.channels, limit=options.limit)
        summary = survival.measure_survival(
            network,
            found,
            out,
            [survival.Setting(*setting) for setting in options.sweep],
            name=name,
            check_labels=_check_labels,
            supervisor=supervisor,
            **options.model_dump(include={"methods", "epsilons", "printed", "seed"}),
        )
    return write_evaluation("survival", summary, out)


def run_survival_photos(
    sheets: Path, photos: Path, model: Model, out: Path, supervisor: Supervisor = UNSUPERVISED
) -> Summary:
    with as_bad_input():
        summary = survival.score_photographs(
            _classifier(model)[1], Sheets.read(sheets), photos, out, supervisor=supervisor
        )
    return write_evaluation("survival", summary, out)


def _detector(model: Model, size: int | None) -> Detector:
    if isinstance(model, nn.Module):
        return FasterRcnn(type(model).__name__, model, size)
    if isinstance(model, str):
        return FasterRcnn.published(model, size) if model.startswith("torchvision/") else Detr.from_hub(model, size)
    if not model.is_dir() and model.suffix.lower() != ".zip":
        return FasterRcnn.from_weights(model, size)
    with model_folder(model, detr.FILES) as folder:
        return Detr.from_folder(folder, size)


def _classifier(model: Model) -> tuple[str, nn.Module]:
    if isinstance(model, nn.Module):
        return type(model).__name__, model.eval().to(choose_device())
    network = load_timm(model) if isinstance(model, str) else load_native(model.read_bytes())
    return network.name if isinstance(model, str) else model.name, network.on(choose_device())


def _check_labels(pairs: list[tuple[int, int]], classes: int) -> None:
    """Labels that do not fit would leave no image right when clean, and so no rate."""
    if problem := misfit(pairs, classes, highest=max(label for label, _ in pairs), way_out="Or give no labels."):
        raise BadInput(problem.replace("target", "model"))
