"""summary.json and report.html of DAG and survival."""

import base64
import json
import mimetypes
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from redloop.reports.charts import survival_charts
from redloop.reports.templates import render

Summary = dict[str, Any]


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
        own = list(members)
        groups.append({"epsilon": epsilon, "attacks": own, "charts": survival_charts(own)})
    return groups
