"""Attribution and watermark detection on files. The command line and the jobs both come through here."""

import csv
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from redloop.errors import BadInput, as_bad_input
from redloop.reports.files import as_text
from redloop.schemas.forensics import AttributionOptions, AutoencoderKind, Task, WatermarkOptions
from redloop_models.forensics import attribution, watermark
from redloop_models.forensics.examples import Example, for_evaluation, for_prediction, for_training, open_examples
from redloop_models.forensics.interface import Verdict
from redloop_models.forensics.model_files import FILES
from redloop_models.supervision import Summary, Supervisor
from redloop_workers.model_folders import model_folder


def train_attribution(
    dataset: Path,
    out: Path,
    options: AttributionOptions,
    supervisor: Supervisor,
    extra: Path | None,
    photos: Path | None,
    autoencoders: Sequence[tuple[AutoencoderKind, str, Path | None]],
) -> Summary:
    with as_bad_input(), ExitStack() as opened:
        examples = for_training(opened.enter_context(open_examples(dataset)))
        if extra is not None:
            more = for_training(
                opened.enter_context(open_examples(extra, classes={str(each.label) for each in examples}))
            )
            examples += [replace(each, name=f"extra/{each.name}", split="train") for each in more]
        return attribution.train(
            examples,
            out,
            autoencoders=[attribution.AutoencoderSource(*each) for each in autoencoders],
            photos=opened.enter_context(open_examples(photos)) if photos else (),
            backbone=options.backbone,
            epochs=options.epochs,
            seed=options.seed,
            supervisor=supervisor,
        )


def train_watermark(dataset: Path, out: Path, options: WatermarkOptions, supervisor: Supervisor) -> Summary:
    with as_bad_input(), open_examples(dataset) as examples:
        return watermark.train(
            for_training(examples),
            out,
            dual_stream=options.dual_stream,
            epochs=options.epochs,
            seed=options.seed,
            supervisor=supervisor,
        )


def score(
    task: Task,
    model: Path,
    images: Path,
    supervisor: Supervisor,
    *,
    table: Path | None,
    labelled: bool,
    each: Callable[[Example, Verdict], None] = lambda example, verdict: None,
) -> Summary:
    """Predict, and with `labelled` measure too. An unreadable picture is logged and counted, and gets no row."""
    detector = attribution if task == "attribution" else watermark
    with as_bad_input(), open_examples(images) as found, model_folder(model, FILES) as folder:
        examples = for_evaluation(found) if labelled else for_prediction(found)
        truths, verdicts = [], []
        for example, verdict in zip(examples, detector.predict(folder, examples, supervisor=supervisor), strict=True):
            each(example, verdict)
            if verdict.problem is None:
                truths.append(example.label or "")
                verdicts.append(verdict)
            else:
                supervisor.log(f"not scored: {verdict.problem}")
        if not verdicts:
            raise BadInput(f"none of the {len(examples)} pictures could be read")
        summary: Summary = detector.summarise(truths, verdicts) if labelled else {"images": len(verdicts)}
    if table is not None:
        _write_table(table, "label" if task == "attribution" else "score", verdicts)
    counts = dict(Counter(verdict.label for verdict in verdicts if verdict.label and task == "attribution"))
    return summary | {"unreadable": len(examples) - len(verdicts), "by_label": counts}


def _write_table(path: Path, column: str, verdicts: Sequence[Verdict]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["image_name", column])
        writer.writerows([as_text(verdict.name), as_text(getattr(verdict, column))] for verdict in verdicts)
    partial.replace(path)
