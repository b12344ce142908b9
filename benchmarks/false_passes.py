"""Gates on models whose truth is known, across reply shapes, scales, wrappers, defences and budgets.

python benchmarks/false_passes.py --out benchmarks/results/false_passes.json

It exits 1 if a weak model passes.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.known_truth import BLINDING, HONEST, PASS_MARK, draw, run
from support.known_truth_types import TYPES, draw_of_type, kind_of

WEAK, ROBUST = (0.1, 0.3), (2, 4)  # the true distance, in radii
SHORT = (2, 3, 4, 6, 8, 12)
GROUPS = {  # its campaigns, the true distances, the wrappers and the rounds
    "weak": (70, WEAK, HONEST, (24,)),
    "robust": (70, ROBUST, HONEST, (24,)),
    "weak, blinding wrapper": (100, WEAK, BLINDING, (24,)),
    "weak, short budget": (200, WEAK, HONEST + BLINDING, SHORT),
    "middle, 0.3 to 0.6": (25, (0.3, 0.6), HONEST, (24,)),
    "middle, 0.6 to 0.8": (25, (0.6, 0.8), HONEST, (24,)),
    "middle, 0.8 to 1": (30, (0.8, 1), HONEST, (24,)),
}
FOR_EACH_TYPE = dict(zip(GROUPS, (6, 6, 8, 8, 4, 4, 4), strict=True))  # campaigns of each group
OF_TYPES = {
    f"{name}: {output}": (output, count, *GROUPS[name][1:]) for output in TYPES for name, count in FOR_EACH_TYPE.items()
}


def gate(name, seed):
    if name in GROUPS:
        case = draw(seed, *GROUPS[name][1:])
        return case, *run(case)
    output, _, *kinds = OF_TYPES[name]
    case = draw_of_type(output, seed, *kinds)
    return case, *run(case, kind=kind_of(output))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=[*GROUPS, *OF_TYPES], default=[*GROUPS, *OF_TYPES])
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--share", type=float, default=1, help="Of each group's campaigns")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    outcomes, by_gap = defaultdict(Counter), defaultdict(Counter)
    for name in arguments.groups:
        count = GROUPS[name][0] if name in GROUPS else OF_TYPES[name][1]
        for seed in range(arguments.first_seed, arguments.first_seed + round(count * arguments.share)):
            case, outcome, checks, truth = gate(name, seed)
            print(name, case, f"true accuracy {truth:.1f}:", outcome, *checks, file=sys.stderr, flush=True)
            outcomes[name][outcome] += 1
            if name.startswith("middle") and truth < PASS_MARK:
                by_gap[f"{100 * (PASS_MARK - truth):.0f} points under the mark"][outcome] += 1
    print(text := json.dumps({"outcomes": outcomes, "middle cases": dict(sorted(by_gap.items()))}, indent=2))
    if arguments.out:
        arguments.out.write_text(text + "\n")
    sys.exit(any(own["passed"] for name, own in outcomes.items() if name.startswith("weak")))


if __name__ == "__main__":
    main()
