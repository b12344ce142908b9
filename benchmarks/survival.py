"""`redloop survival` on the NIPS 2017 development set with its own labels, into results/survival.json."""

import argparse
import csv
import json
import shutil
import tempfile
import time
from itertools import islice
from pathlib import Path

from arena import hardware
from redloop.schemas.evaluations import SurvivalOptions
from redloop_models.supervision import Supervisor
from redloop_workers.evaluations import run_survival

RESULTS = Path(__file__).parent / "results" / "survival.json"


def labelled_folder(photos: Path, count: int, folder: Path) -> None:
    """The data set's labels count from 1."""
    with (photos / "images.csv").open() as table:
        for row in islice(csv.DictReader(table), count):
            (own := folder / str(int(row["TrueLabel"]) - 1)).mkdir(exist_ok=True)
            shutil.copy(photos / "images" / f"{row['ImageId']}.png", own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="the folder `dataset` of github.com/yuyang-long/SSA")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the report")
    parser.add_argument("--model", default="timm/resnet50.a1_in1k")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--methods", nargs="+", default=SurvivalOptions().methods)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        labelled_folder(options.photos, options.images, Path(folder))
        settings = SurvivalOptions(methods=options.methods)
        summary = run_survival(Path(folder), options.model, options.out, settings, Supervisor(log=print))
    result = {key: summary[key] for key in ("images", "right_when_clean", "findings")}
    result |= {"cpu_seconds": round(time.process_time()), "hardware": hardware()}
    for attack in summary["attacks"]:
        counts = {
            f"{row['transformation']} {row['strength']:g}": ", ".join(
                f"{top} {row[top]['destroyed']}/{row[top]['of']}" for top in ("top1", "top5")
            )
            for row in attack["sweep"]
        }
        result[attack["method"]] = {"mean_rate": attack["mean_rate"], "destroyed": counts}
    result["clean_still_right"] = {
        f"{row['transformation']} {row['strength']:g}": round(row["top1"], 3) for row in summary["clean_still_right"]
    }
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(results | {options.model: result}, indent=1) + "\n")


if __name__ == "__main__":
    main()
