"""Is the new model worse? Two campaigns' images are paired, and a sign test weighs those that changed.

At a radius that is McNemar's exact test. Without one, it is of the size of each image's smallest change.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from redloop.errors import Conflict
from redloop.figures import count, figure, listed, percent, plural, radius_label
from redloop.reports.archive import Finding, Manifest
from redloop.reports.charts import Curve, accuracy_chart
from redloop.schemas.comparisons import ChangedImage, Comparison, Direction, PairedTest
from redloop_models.core.labelling import TrueObject
from redloop_models.core.target_types import CriterionOptions
from redloop_models.core.threat_models import within

_CHANCE = 0.05
_NOTABLE = 1.1  # the ratio of two changes' sizes; the search's own luck moves them by less
_MOST_LISTED = 100
_JITTER, _JPEG_SHIFT = 5e-3, 0.25  # of a typical clean margin

_STRONGER: dict[Direction, Literal["old", "new", "neither"]] = {"worse": "new", "same": "neither", "better": "old"}
_OF_MODELS = {
    "worse": "The new model is worse",
    "same": "The new model is no worse than chance would explain",
    "better": "The new model is better",
}
_OF_ATTACKS = {
    "new": "Both results are of one model, and the new attack was stronger",
    "neither": "Both results are of one model, and neither attack was stronger than chance would explain",
    "old": "Both results are of one model, and the old attack was stronger",
}


class UnequalAttacks(Conflict):
    """The difference between the attacks could pass for one between the models."""


class _Pair(NamedTuple):
    old_position: int
    new_position: int
    old: Finding
    new: Finding


def compare(old: Manifest, new: Manifest, *, different_attacks: bool = False) -> Comparison:
    """Raises Conflict where the two do not answer the same question."""
    pairs, norm = _paired(old, new), old.options.threat_model.name
    _require_same_question(old, new, pairs)
    radii = _shared_radii(old, new)
    if radii:
        titles = {radius: f"Accuracy at {radius_label(radius, norm)}" for radius in radii}
        robust = [_share_test(titles[r], pairs, lambda each, r=r: _stands(each, r), len(radii)) for r in radii]  # type: ignore[misc]
    else:
        robust = [_size_test(pairs)]
    clean = _share_test("Clean accuracy", pairs, lambda each: each.right, 1)
    # Hardening a model usually costs some clean accuracy, so that decides only where robustness does not.
    ranked = [*sorted(robust, key=lambda each: (each.outcome != "worse", each.outcome != "better", each.p_value))]
    deciding = clean if ranked[0].outcome == "same" and clean.outcome == "worse" else ranked[0]

    changed = _changed(old, pairs, radii)
    differences = _attack_differences(old, new)
    # A harder attack on the new model can only make it look worse, and a weaker one only better.
    misleading = [text for text, harder in differences if harder is None or harder == (deciding.outcome == "worse")]
    stronger = _STRONGER[ranked[0].outcome]
    of_attacks = bool(misleading) and _is_one_model(old, new, pairs, trusting=different_attacks)
    if not of_attacks:
        _require_measurements(old, new, deciding.outcome)
    if misleading and changed and not (different_attacks or of_attacks):
        if_one = f" (if the model is one, the {stronger} attack was stronger)" * (stronger != "neither")
        raise UnequalAttacks(
            f"the attacks differ ({listed(misleading)}), which could explain the outcome{if_one}; run both alike"
        )
    notes = [f"The attacks differ: {listed([text for text, _ in differences])}."] * bool(differences)
    notes += [
        f"The {side} results were written before there were validity checks, so their figures may be too high."
        for side, each in (("old", old), ("new", new))
        if not each.checked
    ]
    if clean is not deciding and clean.outcome == "worse":
        notes.append(f"Its clean accuracy fell beyond chance, from {clean.old} to {clean.new}.")
    if old.catalogue.labels is None and old.catalogue.objects is None:
        notes.append("The images have no labels, so each model is judged against its own clean answers.")
    return Comparison(
        outcome="same" if of_attacks else deciding.outcome,
        stronger_attack=stronger if of_attacks else None,
        sentence=_sentence(
            _OF_ATTACKS[stronger] if of_attacks else _OF_MODELS[deciding.outcome],
            ranked[0] if of_attacks else deciding,
            len(pairs),
        ),
        notes=notes,
        images=len(pairs),
        tests=[*robust, clean],
        changed=changed[:_MOST_LISTED],
        changed_count=len(changed),
        chart=accuracy_chart([_curve("Old", old), _curve("New", new)], norm, radii),
    )


def sign_test(these: int, others: int) -> float:
    """The chance of at least `these` heads in so many tosses of a fair coin."""
    tosses, ways, total = these + others, 1, 0
    for tails in range(others + 1):
        total, ways = total + ways, ways * (tosses - tails) // (tails + 1)
    return total / 2**tosses


def _paired(old: Manifest, new: Manifest) -> list[_Pair]:
    places = defaultdict(list)
    for position, each in reversed(list(enumerate(new.findings))):
        places[each.digest].append(position)
    pairs = [
        _Pair(position, place := places[each.digest].pop(), each, new.findings[place])
        for position, each in enumerate(old.findings)
        if places[each.digest]
    ]
    if not len(pairs) == len(old.findings) == len(new.findings):
        raise Conflict(
            f"the results are of different images: the old has {count(len(old.findings))}, the new has "
            f"{count(len(new.findings))}, and {count(len(pairs))} have the same pixels in both"
        )
    return pairs


def _require_same_question(old: Manifest, new: Manifest, pairs: Sequence[_Pair]) -> None:
    first, second = old.options, new.options
    if first.threat_model is not second.threat_model:
        sides = f"the old {first.threat_model.phrase}, and the new {second.threat_model.phrase}"
        raise Conflict(f"the results are in different norms or changes: {sides}")
    for name in CriterionOptions.model_fields:
        one, two = getattr(first, name), getattr(second, name)
        if isinstance(one, list) and isinstance(two, list) and len(one) == len(two) == len(pairs):
            one, two = [one[pair.old_position] for pair in pairs], [two[pair.new_position] for pair in pairs]
        if one != two:
            raise Conflict(f"the results have different criteria of success: their {name} is not the same")
    if any(_objects(old, pair.old_position) != _objects(new, pair.new_position) for pair in pairs):
        raise Conflict("the results have different annotations, or only one has any")
    relabelled = [pair for pair in pairs if _label(old, pair.old_position) != _label(new, pair.new_position)]
    if relabelled and first.criterion.uses_labels:
        name = old.catalogue.names[relabelled[0].old_position]
        raise Conflict(f"the results have different labels for {plural(len(relabelled), 'image')}, such as {name}")


def _require_measurements(old: Manifest, new: Manifest, outcome: Direction) -> None:
    """A figure that a check rejects may be too high. So it can still show that the new model is worse."""
    for side, each in (("old", old), ("new", new)):
        if each.shortfall and not (each is new and outcome == "worse" and _has_all_clean(new)):
            raise Conflict(f"the {side} results are inconclusive, since {each.shortfall}")
    if new.unheard and not old.unheard and new.measured_at == old.measured_at:
        raise Conflict(
            "the new results only repeat the old, since their command did not ask the target again; "
            "with a radius it always does"
        )


def _has_all_clean(manifest: Manifest) -> bool:
    return all(each.clean_margin is not None for each in manifest.findings)


def _is_one_model(old: Manifest, new: Manifest, pairs: Sequence[_Pair], *, trusting: bool) -> bool:
    """By the clean scores. Labels cannot show it and JPEG moves scores, so there `trusting` lets the address tell."""
    margins = np.array([[pair.old.clean_margin, pair.new.clean_margin] for pair in pairs], float)
    shift, scale = np.abs(margins[:, 0] - margins[:, 1]), np.median(np.abs(margins))
    if len(np.unique(np.abs(margins))) > 1 and old.jpeg == new.jpeg:
        return bool(shift.max() <= _JITTER * scale)
    return trusting and old.target == new.target and bool(np.median(shift) <= _JPEG_SHIFT * scale)


def _label(manifest: Manifest, position: int) -> str | None:
    labels = manifest.catalogue.labels
    return None if labels is None else manifest.catalogue.class_name(labels[position])


def _objects(manifest: Manifest, position: int) -> list[TrueObject] | None:
    return sorted(manifest.catalogue.objects[position]) if manifest.catalogue.objects else None


def _shared_radii(old: Manifest, new: Manifest) -> list[float]:
    if (radii := old.options.radii_shared_with(new.options)) is None:
        one, two = (
            listed([radius_label(r, each.options.threat_model.name) for r in each.options.radii]) for each in (old, new)
        )
        raise Conflict(f"the results share no radius: the old searched at {one}, and the new at {two}")
    return radii


def _attack_differences(old: Manifest, new: Manifest) -> list[tuple[str, bool | None]]:
    """Each with whether the new model was attacked harder, where that is known."""
    first, second = old.options, new.options
    if first.strategy != second.strategy:
        harder = second.attack.searches if first.attack.searches != second.attack.searches else None
        return [(f"the strategy was {first.strategy}, and is {second.strategy}", harder)]
    differences: list[tuple[str, bool | None]] = []
    if max(old.allowed, new.allowed) > 1.1 * min(old.allowed, new.allowed):
        text = f"the budget was {plural(old.allowed, 'picture')}, and is {count(new.allowed)}"
        differences.append((text, new.allowed > old.allowed))
    if first.effort != second.effort:
        text = f"the effort was {figure(first.effort)}, and is {figure(second.effort)}"
        differences.append((text, second.effort > first.effort))
    if old.had_starts != new.had_starts:
        differences.append((f"only the {'new' if new.had_starts else 'old'} began from examples", new.had_starts))
    if bool(first.radii) != bool(second.radii):
        differences.append((f"only the {'new' if second.radii else 'old'} aimed at radii", bool(second.radii)))
    if first.eight_bit != second.eight_bit:
        differences.append((f"only the {'new' if second.eight_bit else 'old'} is 8-bit", first.eight_bit))
    if old.jpeg != new.jpeg:
        differences.append((f"only the {'new' if new.jpeg else 'old'} sent JPEG", None))
    return differences


def _stands(finding: Finding, radius: float) -> bool:
    return finding.right and not (finding.broken_at is not None and within(finding.broken_at, radius))


def _size(finding: Finding) -> float:
    return 0 if not finding.right else math.inf if finding.norm is None else finding.norm


def _size_step(pair: _Pair) -> int:
    return (_size(pair.new) > _NOTABLE * _size(pair.old)) - (_size(pair.old) > _NOTABLE * _size(pair.new))


def _share_test(title: str, pairs: Sequence[_Pair], holds: Callable[[Finding], bool], tests: int) -> PairedTest:
    old, new = [holds(pair.old) for pair in pairs], [holds(pair.new) for pair in pairs]
    steps = [after - before for before, after in zip(old, new, strict=True)]
    return _tested(title, percent(sum(old) / len(old)), percent(sum(new) / len(new)), steps, tests)


def _size_test(pairs: Sequence[_Pair]) -> PairedTest:
    medians = median(_size(pair.old) for pair in pairs), median(_size(pair.new) for pair in pairs)
    old, new = ("not fooled" if math.isinf(each) else figure(each) for each in medians)
    return _tested("Median change needed over all images", old, new, [_size_step(pair) for pair in pairs], 1)


def _tested(title: str, old: str, new: str, steps: list[int], tests: int) -> PairedTest:
    """With Bonferroni's correction for so many tests."""
    worse, better = steps.count(-1), steps.count(1)
    chance = min(tests * sign_test(max(worse, better), min(worse, better)), 1)
    outcome: Direction = "same" if chance > _CHANCE else "worse" if worse > better else "better"
    return PairedTest(title=title, old=old, new=new, worse=worse, better=better, p_value=chance, outcome=outcome)


def _changed(old: Manifest, pairs: Sequence[_Pair], radii: Sequence[float]) -> list[ChangedImage]:
    def step(pair: _Pair) -> int:
        by_radii = sum(_stands(pair.new, radius) - _stands(pair.old, radius) for radius in radii)
        return (by_radii if radii else _size_step(pair)) or pair.new.right - pair.old.right

    in_levels = any("/" in radius_label(radius, old.options.threat_model.name) for radius in radii)

    def ratio(pair: _Pair) -> float:
        return min(_size(pair.new), 1e9) / min(max(_size(pair.old), 1e-9), 1e9)

    return [
        ChangedImage(
            name=old.catalogue.names[pair.old_position],
            old_position=pair.old_position,
            new_position=pair.new_position,
            old=_described(pair.old, in_levels),
            new=_described(pair.new, in_levels),
            outcome="worse" if step(pair) < 0 else "better",
        )
        for pair in sorted(filter(step, pairs), key=lambda pair: (step(pair) > 0, ratio(pair)))
    ]


def _described(finding: Finding, in_levels: bool) -> str:
    """One comparison gives all its sizes in one unit, that of its radii."""
    if not finding.right:
        return "wrong when clean"
    if finding.norm is None:
        return "not fooled"
    return f"fooled at {figure(255 * finding.norm)}/255" if in_levels else f"fooled at {figure(finding.norm)}"


def _curve(side: str, manifest: Manifest) -> Curve:
    right = [each for each in manifest.findings if each.right]
    norms = sorted(each.norm for each in right if each.norm is not None)
    return Curve(f"{side}: {manifest.name}", len(manifest.findings), len(right), norms)


def _sentence(opening: str, test: PairedTest, images: int) -> str:
    chance = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
    return (
        f"{opening}: {test.title[0].lower()}{test.title[1:]} went from {test.old} to {test.new}, "
        f"with {count(test.worse)} of {plural(images, 'image')} worse and {count(test.better)} better ({chance})."
    )
