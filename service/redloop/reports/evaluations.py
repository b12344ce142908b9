"""summary.json and report.html of DAG and survival."""

import base64
import json
import mimetypes
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from redloop.reports import report_charts
from redloop.reports.templates import render

Summary = dict[str, Any]

_STRENGTH = {
    "brightness": ("Brightness", "Levels added, of 255"),
    "contrast": ("Contrast", "Factor"),
    "blur": ("Blur", "Deviation, in pixels"),
    "noise": ("Noise", "Deviation, of 255"),
    "jpeg": ("JPEG", "Quality"),
}


def write_evaluation(kind: Literal["dag", "survival"], summary: Summary, out: Path) -> Summary:
    """The pictures that the summary's examples name are in `out` already."""
    pictures = [_data_uri(out / example["picture"]) for example in summary["examples"]]
    context = {"groups": _by_epsilon(summary["attacks"])} if kind == "survival" else {}
    (out / "summary.json").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    (out / "report.html").write_bytes(render(f"{kind}.html", summary=summary, pictures=pictures, **context))
    return summary


def _data_uri(path: Path) -> str:
    return f"data:{mimetypes.guess_type(path)[0]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _by_epsilon(attacks: list[Summary]) -> list[Summary]:
    groups = []
    for epsilon, members in groupby(sorted(attacks, key=lambda each: each["epsilon"] or 0), itemgetter("epsilon")):
        own, charts = list(members), []
        for name, (title, across) in _STRENGTH.items():
            rows = [[row for row in attack["sweep"] if row["transformation"] == name] for attack in own]
            if rows[0]:
                lines = [[(row["strength"], row["top1"]["rate"]) for row in line] for line in rows]
                charts.append((report_charts.rate_chart(lines), title, across))
        groups.append({"epsilon": epsilon, "attacks": own, "charts": charts})
    return groups
