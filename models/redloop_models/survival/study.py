"""Attack a classifier, put the examples through a sweep, and count how many stop working."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from redloop_models.devices import choose_device, chunk_size, has_bfloat16, in_chunks, mixed_precision
from redloop_models.images import ImageSet
from redloop_models.images.naming import file_stems
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor
from redloop_models.survival import destruction
from redloop_models.survival.attacks import Classifier, craft, iterations
from redloop_models.survival.destruction import PAPERS_METHODS, UNKNOWN, ranks
from redloop_models.survival.sheets import CELL, MAX_CELLS, Cell, strip, write_sheets
from redloop_models.survival.transformations import Setting, generator_for, to_eight_bits, transform

Labeller = Callable[[Tensor], tuple[list[int] | None, list[str]]]
"""From the clean logits to the labels in the model's own numbers, if there are any, and notes on them."""

_MOST_EXAMPLES = 4
_LARGEST_GROUP = 100


@torch.no_grad()
def logits_of(classifier: Classifier, images: Tensor, device: torch.device) -> Tensor:
    """On the CPU. A model that cannot take these images is the user's to mend."""
    size = chunk_size(device, images[0, 0].numel())
    try:
        logits = torch.cat(in_chunks(lambda rows: classifier(images[rows].to(device)).float().cpu(), len(images), size))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, TypeError, AttributeError, AssertionError) as error:
        raise ValueError(f"the model fails on images of shape {tuple(images.shape[1:])}: {error}") from error
    if logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
        raise ValueError(f"the model must return N x classes logits, and returns {tuple(logits.shape)}")
    return logits


@dataclass(frozen=True)
class _Bench:
    classifier: Classifier
    device: torch.device
    images: Tensor
    labels: Tensor
    clean: Tensor
    sweep: Sequence[Setting]
    seed: int
    supervisor: Supervisor

    def measure(self, method: str, epsilon: int, progress: Callable[[float], None]) -> dict[str, Tensor]:
        """The examples, their ranks, and their ranks after each setting. The method `clean` changes nothing."""

        def group(rows: slice) -> dict[str, Tensor]:
            name = f"{method}-{epsilon}-{rows.start}-{rows.stop}"
            if (kept := self.supervisor.load(name)) is None:
                kept = self._group(method, epsilon, rows, lambda: progress(rows.start / len(self.images)))
                self.supervisor.save(name, kept)
            return kept

        size = min(chunk_size(self.device, self.images[0, 0].numel()), _LARGEST_GROUP)
        groups = in_chunks(group, len(self.images), size)
        return {key: torch.cat([each[key] for each in groups]) for key in groups[0]}

    def _group(self, method: str, epsilon: int, rows: slice, beat: Callable[[], None]) -> dict[str, Tensor]:
        examples, labels, attacked = self.images[rows], self.labels[rows], self.clean[rows]
        wanted = attacked == 0
        if method != "clean":
            generator = torch.Generator().manual_seed(self.seed + rows.start)
            batch = examples.to(self.device), labels.to(self.device)
            examples = craft(
                self.classifier, *batch, method, epsilon, sweep=self.sweep, generator=generator, each_step=beat
            ).cpu()
            attacked = ranks(logits_of(self.classifier, examples, self.device), labels)
            wanted = destruction.counted(self.clean[rows], attacked)
        transformed = torch.full((len(examples), len(self.sweep)), UNKNOWN)
        chosen = wanted.nonzero()[:, 0].tolist()
        for column, setting in enumerate(self.sweep if chosen else ()):
            beat()
            views = [
                transform(examples[row], setting, generator_for(self.seed, rows.start + row, setting)) for row in chosen
            ]
            transformed[chosen, column] = self._quick_ranks(to_eight_bits(torch.stack(views)), labels[chosen])
        return {"pixels": (examples * 255).round().byte(), "attacked": attacked, "transformed": transformed}

    def _quick_ranks(self, images: Tensor, labels: Tensor) -> Tensor:
        """In bfloat16 where that is faster, and again at full precision where it is a close call."""
        with mixed_precision(self.device):
            logits = logits_of(self.classifier, images, self.device)
        if has_bfloat16(self.device) and (again := destruction.close_calls(logits, labels)).any():
            logits[again] = logits_of(self.classifier, images[again], self.device)
        return ranks(logits, labels)


def measure_survival(
    classifier: Classifier,
    images: ImageSet,
    out: Path,
    sweep: Sequence[Setting],
    *,
    name: str = "model",
    methods: Sequence[str] = PAPERS_METHODS,
    epsilons: Sequence[int] = (16,),
    printed: int = 12,
    seed: int = 0,
    labels_for: Labeller = lambda logits: (None, []),
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    """The classifier maps images in [0, 1], on the default device, to logits.

    The examples go to `out`, with sheets to print of the first `printed` images that it gets right.
    """
    attacks = list(product(dict.fromkeys(methods), sorted(set(epsilons))))
    if printed * (len(attacks) + 1) > MAX_CELLS:
        raise ValueError(f"sheets hold {MAX_CELLS} pictures, so print at most {MAX_CELLS // (len(attacks) + 1)} images")
    pixels, device = to_eight_bits(torch.from_numpy(images.pixels)), choose_device()
    logits = logits_of(classifier, pixels, device)
    given, notes = labels_for(logits)
    labels = logits.argmax(1) if given is None else torch.tensor(given)
    notes += ["The model's answers on the clean images count as right."] if given is None else []
    if printed and max(pixels.shape[2:]) > CELL:
        printed, notes = 0, [*notes, f"No sheets were written: they cannot show images of over {CELL} px whole."]
    bench = _Bench(classifier, device, pixels, labels, ranks(logits, labels), sweep, seed, supervisor)

    runs = [("clean", 0), *attacks]
    work = torch.tensor([len(sweep) + (0 if kind in ("clean", "fast") else 2 * iterations(eps)) for kind, eps in runs])
    shown = (bench.clean == 0).nonzero()[:, 0].tolist()[: max(printed, _MOST_EXAMPLES)]
    cells: dict[int, list[Cell]] = {position: [] for position in shown}
    stems, figures, clean_after = file_stems(images.names), [], []
    for number, (method, epsilon) in enumerate(runs):
        done, own = float(work[:number].sum() / work.sum()), float(work[number] / work.sum())
        measured = bench.measure(method, epsilon, lambda share, a=done, b=own: supervisor.progress(a + b * share))  # type: ignore[misc]
        (folder := out / "examples" / (f"{method}-{epsilon}" if epsilon else method)).mkdir(parents=True, exist_ok=True)
        for stem, picture in zip(stems, measured["pixels"], strict=True):
            to_pil_image(picture).save(folder / f"{stem}.png", compress_level=1)
        for position in shown:
            facts = images.names[position], position, int(labels[position]), method, epsilon
            cells[position].append(
                Cell(*facts, int(measured["attacked"][position]), measured["pixels"][position].clone())
            )
        if method == "clean":
            clean_after = destruction.still_right(bench.clean, measured["transformed"], sweep)
        else:
            outcome = bench.clean, measured["attacked"], measured["transformed"]
            figures.append(destruction.attack_figures(method, epsilon, *outcome, sweep))
            supervisor.log(f"{figures[-1]['name']}: {figures[-1]['fooled']['top1']} fooled")

    examples = []
    for position in shown[:_MOST_EXAMPLES]:
        (out / "pictures").mkdir(exist_ok=True)
        examples.append({"name": images.names[position], "picture": f"pictures/{stems[position]}.png"})
        strip(cells[position]).save(out / examples[-1]["picture"])
    return {
        "model": name,
        "images": len(pixels),
        "shape": list(pixels.shape[1:]),
        "right_when_clean": int((bench.clean == 0).sum()),
        "attacks": figures,
        "clean_still_right": clean_after,
        "findings": destruction.findings(figures),
        "examples": examples,
        "sheets": write_sheets(
            out / "sheets", name, [cell for position in shown[:printed] for cell in cells[position]]
        ),
        "seed": seed,
        "notes": images.notes + notes,
    }
