"""Score the label search on targets that reply with a class and nothing else, into results/labels.json."""

import argparse
import json
import time
from pathlib import Path

import cases
from arena import hardware
from redloop_models.strategies import run_locally
from redloop_models.strategies.label_search import LabelSearch
from redloop_models.surrogates import load_native


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arena", type=Path, help="the folder of the benchmark targets")
    parser.add_argument("--targets", nargs="+", choices=cases.NAMES, default=cases.NAMES)
    parser.add_argument("--surrogate", type=Path, help="a file from `redloop surrogate train`")
    parser.add_argument("--rounds", type=int, default=24)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/labels.json")
    options = parser.parse_args()
    strategy = LabelSearch(surrogates=[load_native(options.surrogate.read_bytes())] if options.surrogate else [])
    for name in options.targets:
        case = cases.load(options.arena, name)
        scores, fooled, seconds, since = [], [], [], time.perf_counter()
        for history in run_locally(
            strategy, case.target, case.images, case.labels, rounds=options.rounds, labels_only=True
        ):
            scores.append(round(history.score, 5))
            fooled.append(int(history.best_norm.isfinite().sum()))
            seconds.append(time.perf_counter() - since)
            since = time.perf_counter()
        result = {
            "score": scores[-1],
            "fooled": fooled[-1],
            "last_fooled_in_round": fooled.index(fooled[-1]) + 1,
            "slowest_round_seconds": round(max(seconds), 1),
            "hardware": hardware(),
        }
        print(name, result, flush=True)
        results = json.loads(options.out.read_text()) if options.out.exists() else {}
        results.setdefault(name, {})["with surrogate" if options.surrogate else "alone"] = result | {"by_round": scores}
        options.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
