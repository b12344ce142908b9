"""Each export by its file name, from one consistent reading of the campaign."""

import csv
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from redloop.errors import Conflict
from redloop.protocols.requests import npz_bytes
from redloop.reports.pictures import png
from redloop.reports.report import report_html
from redloop.reports.results import Results
from redloop.schemas.campaigns import CampaignView, ImageView

ExportName = Literal["submission.npz", "images.csv", "summary.json", "examples.zip", "report.html"]


def export(results: Results, name: ExportName) -> bytes:
    return _EXPORTS[name](results)


def export_names(campaign: CampaignView) -> list[ExportName]:
    return [name for name in _EXPORTS if name != "examples.zip" or campaign.options.eight_bit]


def write_all(results: Results, folder: Path) -> list[ExportName]:
    names = export_names(results.campaign)
    for name in names:
        partial = folder / f".{name}.partial"
        partial.write_bytes(export(results, name))
        partial.replace(folder / name)
    return names


def as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@") else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def _submission(results: Results) -> bytes:
    return npz_bytes(images=results.examples, image_ids=[image.image_id for image in results.images])


def _images_csv(results: Results) -> bytes:
    columns = [name for name in ImageView.model_fields if name not in ("position", "override")]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([as_text(getattr(image, column)) for column in columns] for image in results.images)
    return text.getvalue().encode()


def _summary(results: Results) -> bytes:
    return json.dumps(results.summary, indent=2).encode() + b"\n"


def _examples_zip(results: Results) -> bytes:
    if not results.campaign.options.eight_bit:
        raise Conflict("rounding to PNG would undo a float campaign's examples; take submission.npz")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for image, example in zip(results.images, results.examples, strict=True):
            # The position keeps the order, and keeps equal names from different folders apart.
            stem = "".join(letter if letter.isalnum() else "_" for letter in PurePosixPath(image.name).stem[:60])
            archive.writestr(f"{image.position:05d}-{stem}.png", png(example))
    return buffer.getvalue()


_EXPORTS: dict[ExportName, Callable[[Results], bytes]] = {
    "submission.npz": _submission,
    "images.csv": _images_csv,
    "summary.json": _summary,
    "examples.zip": _examples_zip,
    "report.html": report_html,
}
