"""Every benchmark target, by name."""

from pathlib import Path

import held_out
from arena import ROBUST, TARGETS, Case, load_case
from redloop_models.practice import train_practice_target

NAMES = (*TARGETS, held_out.NAME, "practice", *ROBUST)


def load(arena: Path, name: str) -> Case:
    if name == "practice":
        return Case(name, *train_practice_target())
    return held_out.load_held_out() if name == held_out.NAME else load_case(arena, name)
