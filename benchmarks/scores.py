"""Score the learned strategy on the benchmark targets, and add the runs to results/learned.json."""

import argparse
import json
import resource
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

import cases
from arena import Case, hardware
from redloop_models.strategies import Plan, Strategy, run_locally
from redloop_models.strategies.learned import Learned
from redloop_models.surrogates import Surrogate, load_native

RESULTS = Path(__file__).parent / "results"


def probabilities(logits: Tensor) -> Tensor:
    """As a server that prints six decimals gives them, and as the control plane then takes their logarithms."""
    shares = logits.softmax(1).round(decimals=6)
    return shares.clamp(min=shares[shares > 0].min() / 2).log()


def top_three(logits: Tensor) -> Tensor:
    return logits.where(logits >= logits.topk(3).values[:, -1:], torch.nan)


REPLIES: dict[str, Callable[[Tensor], Tensor]] = {
    "logits": lambda logits: logits,
    "softmax": lambda logits: logits.softmax(1).clamp(min=1e-45).log(),
    "six-decimals": probabilities,
    "top-3": top_three,
}


class Weighed:
    """Notes the size of a strategy's state."""

    def __init__(self, strategy: Strategy) -> None:
        self._plan, self.craft, self.state_bytes = strategy.plan, strategy.craft, 0

    def plan(self, *arguments: Any) -> Plan:
        plan = self._plan(*arguments)
        self.state_bytes = max(self.state_bytes, len(save(plan.state)))
        return plan


def measure(strategy: Strategy, case: Case, rounds: int, **options: Any) -> dict[str, Any]:
    """Seconds are the process's CPU time, the target's included. Peak memory is that of the process so far."""
    weighed, scores, fooled, seconds, since = Weighed(strategy), [], [], [], time.process_time()
    for history in run_locally(weighed, case.target, case.images, case.labels, rounds=rounds, **options):
        scores.append(round(history.score, 5))
        fooled.append(int(history.best_norm.isfinite().sum()))
        seconds.append(round(time.process_time() - since, 1))
        since = time.process_time()
    return {
        "score": scores[-1],
        "fooled": fooled[-1],
        "last_fooled_in_round": fooled.index(fooled[-1]) + 1,
        "mean_round_seconds": round(mean(seconds), 1),
        "slowest_round_seconds": max(seconds),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "state_megabytes": round(weighed.state_bytes / 2**20, 1),
        "hardware": hardware(),
        "by_round": scores,
        "seconds_by_round": seconds,
    }


def record(path: Path, target: str, setting: str, seed: int, result: dict[str, Any]) -> None:
    """The file maps target, setting and seed to a run."""
    print(target, setting, seed, {key: value for key, value in result.items() if "by_round" not in key}, flush=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    results.setdefault(target, {}).setdefault(setting, {})[f"seed {seed}"] = result
    targets = []
    for name, settings in results.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(runs)}" for key, runs in settings.items())
        targets.append(f" {json.dumps(name)}: {{\n{lines}\n }}")
    path.write_text("{\n" + ",\n".join(targets) + "\n}\n")


def scrambled(surrogate: Surrogate) -> Surrogate:
    """The same network with each tensor's values shuffled, so that it knows nothing."""
    generator = torch.Generator().manual_seed(0)
    for weight in surrogate.parameters():
        weight.copy_(weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view(weight.shape))
    return surrogate


def multiplied(case: Case, count: int) -> Case:
    """`count` images for timing: the case's own, then rolled copies, labelled by the target."""
    copies = [case.images.roll(shift, 3) for shift in range(-(-count // len(case.images)))]
    images = torch.cat(copies)[:count]
    return replace(case, images=images, labels=case.target(images).argmax(1))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arena", type=Path, help="the folder of the benchmark targets")
    parser.add_argument("--targets", nargs="+", choices=cases.NAMES, default=cases.NAMES)
    parser.add_argument("--rounds", type=int, default=24)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--surrogate", type=Path, help="a file from `redloop surrogate train`")
    parser.add_argument("--scrambled", action="store_true", help="make the surrogate useless")
    parser.add_argument("--replies", choices=REPLIES, default="logits")
    parser.add_argument("--targeted", action="store_true", help="each image's goal is the class after its label")
    parser.add_argument("--eight-bit", action="store_true")
    parser.add_argument("--images", type=int, help="this many images, all in each query")
    parser.add_argument("--out", type=Path, default=RESULTS / "learned.json")
    return parser.parse_args()


def describe(options: argparse.Namespace) -> str:
    details = [
        f"{options.rounds} rounds",
        options.effort != 1 and f"effort {options.effort:g}",
        options.surrogate and ("scrambled surrogate" if options.scrambled else "surrogate"),
        options.replies != "logits" and options.replies,
        options.targeted and "targeted",
        options.eight_bit and "8-bit",
        options.images and f"{options.images} images",
    ]
    return ", ".join(filter(None, details))


def main() -> None:
    options = parse()
    surrogates = [load_native(options.surrogate.read_bytes())] if options.surrogate else []
    if options.scrambled:
        surrogates = [scrambled(surrogate) for surrogate in surrogates]
    for name in options.targets:
        case = cases.load(options.arena, name)
        case = multiplied(case, options.images) if options.images else case
        goals = (case.labels + 1) % case.target(case.images[:1]).shape[1] if options.targeted else None
        case = replace(case, target=lambda images, network=case.target: REPLIES[options.replies](network(images)))
        for seed in options.seeds:
            strategy = Learned(surrogates=surrogates, effort=options.effort, seed=seed)
            result = measure(
                strategy, case, options.rounds, batch_size=len(case.images), goals=goals, eight_bit=options.eight_bit
            )
            record(options.out, name, describe(options), seed, result)


if __name__ == "__main__":
    main()
