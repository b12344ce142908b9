"""Finds the target's framing and backbone, with at most a tenth of the budget where nothing matches.

border tests ─► framing ─► every backbone's probes, in groups ─► the leads, each alone ─► a control ─► a match or none
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from redloop_models.backbones.candidates import Candidates
from redloop_models.backbones.catalogue import SMALLEST_SIDE
from redloop_models.backbones.evidence import DECOYS, LIKELY, Evidence, first_groups
from redloop_models.backbones.framing import CROPS, Framing, narrow_framing, usual_framing
from redloop_models.backbones.probes import SIDE, VARIANTS, probe_picture
from redloop_models.backbones.record import Record, SentTest
from redloop_models.backbones.replies import responses, rounding_step
from redloop_models.core.history import History
from redloop_models.core.outputs import filled
from redloop_models.core.strategy import Progress
from redloop_models.strategies.base import as_tensor
from redloop_models.strategies.quantisation import thinned
from redloop_models.strategies.transfer.own_heads import closest_framing
from redloop_models.surrogates.bare import BareBackbone

_SHARE = 0.1  # of the budget
_FEWEST, _MOST = 10, 48  # tests
_PLENTY = 36  # tests, with which all the borders are tried in one round
_LOUDNESS = 0.75  # a probe's effect on its own backbone levels off sooner than that on others
_EXACT, _ALIKE = 0.04, 0.3  # how far a checkpoint's own scores may lie from the target's, before and after a match


class Identification:
    def __init__(self, history: History, candidates: Candidates, record: Record) -> None:
        self._history, self._candidates, self._record = history, candidates, record

    def advance(self, slots: int, progress: Progress) -> list[SentTest]:
        """Take in the latest answers, and add this round's tests to the record. With none, the search is over."""
        record = self._record
        if record.carrier is None:
            record.carrier = self._choose_carrier()
            record.done = self._is_given_exactly()
        self._pair_answers()
        tests = [] if record.done else self._next_tests(progress)[:slots]
        if not (tests or record.done):
            self._conclude()
        record.tests, record.pending, record.rows_seen = [*record.tests, *tests], len(tests), len(self._history)
        return tests

    def picture(self, test: SentTest) -> Tensor:
        assert self._record.carrier is not None
        if test.border is not None:
            return test.border.scramble_border(as_tensor(self._history.original(self._record.carrier)), (SIDE, SIDE))
        assert self._record.framing is not None
        patterns = [_LOUDNESS * self._candidates.probes(name)[variant] for name, variant in test.probes]
        view = probe_picture([each.flip(1, 2) if test.control else each for each in patterns])
        return self._record.framing.place(view, self._shape)

    @property
    def _shape(self) -> tuple[int, int, int]:
        return self._history.task.shapes[self._record.carrier or 0]

    @property
    def _allowed(self) -> int:
        return min(int(_SHARE * self._history.allowance.total), _MOST)

    @property
    def _room(self) -> int:
        return max(self._allowed - len(self._record.tests), 0)

    def _choose_carrier(self) -> int:
        """Prefer an image that is large enough, shows a change of proportions, and has scores with room to move."""
        history, images = self._history, np.flatnonzero(self._history.open)[:256]
        sides = np.array([history.task.shapes[image][1:] for image in images])
        clean = np.sort(filled(history.logits([history.rows_of(image)[0] for image in images])), axis=1)
        doubt = clean[:, -min(2, clean.shape[1])] - clean[:, -1] * (clean.shape[1] > 1)
        square = sides.max(1) < 1.2 * sides.min(1)
        return int(images[np.lexsort((-doubt, square, -sides.min(1).clip(max=SIDE)))[0]])

    def _is_given_exactly(self) -> bool:
        """A surrogate that answers the clean pictures as the target does needs no test."""
        for name in self._candidates.given:
            error, framing = closest_framing(self._history, self._candidates.networks(name)[0])
            if error < _EXACT:
                record = self._record
                record.backbone, record.framing, record.use, record.certain = name, framing, "own head", True
                return True
        return False

    def _pair_answers(self) -> None:
        """Answers may be lost or come in any order, so each goes to the test whose picture it is nearest to."""
        history, record = self._history, self._record
        if not record.pending:
            return
        tests, rows = record.tests[-record.pending :], history.rows[record.rows_seen :]
        pictures = [thinned(self.picture(test)).clone() for test in tests] if len(tests) > 1 else [torch.zeros(1, 1, 1)]
        pictures = [torch.from_numpy(history.task.medium.carry(each.numpy()).pixels) for each in pictures[: len(tests)]]
        for row in (record.rows_seen + np.flatnonzero(rows["probe"] & ~rows["slope"] & rows["trusted"])).tolist():
            sent = thinned(as_tensor(history.candidate(row)))
            gaps = [
                (test.row is not None, float((sent - each).norm())) for test, each in zip(tests, pictures, strict=True)
            ]
            tests[gaps.index(min(gaps))].row = row

    def _next_tests(self, progress: Progress) -> list[SentTest]:
        record, candidates = self._record, self._candidates
        if min(self._shape[1:]) < SMALLEST_SIDE or not (candidates.first() or candidates.last()):
            return []
        if self._allowed < _FEWEST and not self._given_backbone():
            return []
        if record.framing is None and (tests := self._border_tests()):
            return tests
        if self._allowed < _FEWEST:
            return []
        sent = [test for test in record.tests if test.border is None]
        tests = self._probe_tests(sent, progress)
        if (tests or sent) and all(test.probes or test.row is None for test in sent):
            tests = [SentTest(), *tests]  # the bare background
        # The last one is kept for a control, which may refute a match.
        return tests[: max(self._allowed + (VARIANTS if self._is_likely() else -1) - len(record.tests), 0)]

    def _border_tests(self) -> list[SentTest]:
        """Return the next ones, or else settle the framing."""
        history, record = self._history, self._record
        assert record.carrier is not None
        answered = {test.border: test.row for test in record.tests if test.border and test.row is not None}
        noticed = {}
        if answered:
            moves, blur = responses(history, [*answered.values()], int(history.rows_of(record.carrier)[0]))
            least = 2 * history.noise if rounding_step(history) else blur  # rounding treats one score alike twice
            noticed = dict(zip(answered, (np.abs(moves).max(1) > least).tolist(), strict=True))
        framing, over = narrow_framing(noticed, self._shape)
        if history.labels_only or (not over and len(record.tests) >= max(self._allowed // 2, 5)):
            framing = None
        if over or framing is None:
            self._set_framing(framing)
            return []
        every = not record.tests and self._allowed >= _PLENTY
        return [SentTest(border=each) for each in (map(Framing, CROPS[1:]) if every else [framing])]

    def _set_framing(self, framing: Framing | None) -> None:
        self._record.framing, self._record.guessed = framing or usual_framing(self._shape), framing is None

    def _probe_tests(self, sent: Sequence[SentTest], progress: Progress) -> list[SentTest]:
        """First all that are at hand, then the leads, and if there is none those that must be downloaded."""
        record, candidates = self._record, self._candidates
        used = [name for test in sent if not test.control for name, _ in test.probes]
        evidence = self._evidence()
        if evidence and evidence.needs_control:
            leader = evidence.ranking[0][0]
            return [SentTest(probes=[(leader, used.count(leader) - 1)], control=True)]
        groups = [[name] for name in evidence.leads(VARIANTS) if used.count(name) < VARIANTS] if evidence else []
        for names in (candidates.first(), candidates.last()):
            if not groups and not self._is_likely() and self._room >= 2:
                fresh = [name for name in names if name not in used and name not in record.skipped]
                fresh = [name for name in fresh if self._can_load(name, progress)]
                groups = [] if not fresh else [fresh, fresh] if used else first_groups(fresh, self._room - 1)
        tests = []
        for group in groups:
            tests.append(SentTest(probes=[(name, used.count(name)) for name in group]))
            used += group
        return tests

    def _can_load(self, name: str, progress: Progress) -> bool:
        try:
            self._candidates.probes(name, progress)
        except ValueError as error:
            self._record.skipped = self._record.skipped | {name: str(error)}
        return name not in self._record.skipped

    def _evidence(self) -> Evidence | None:
        answered = {test.row: test for test in self._record.tests if not test.border and test.row is not None}
        reference = next((row for row, test in answered.items() if not test.probes), None)
        groups = {row: [name for name, _ in test.probes] for row, test in answered.items() if test.probes}
        if reference is None or all(name in DECOYS for group in groups.values() for name in group):
            return None
        controls = np.array([answered[row].control for row in groups])
        moves, blur = responses(self._history, [*groups], reference)
        return Evidence([*groups.values()], moves, blur, controls, self._candidates.given)

    def _is_likely(self) -> bool:
        return (evidence := self._evidence()) is not None and evidence.ranking[0][1] >= LIKELY

    def _given_backbone(self) -> str | None:
        return next((name for name, each in self._candidates.given.items() if isinstance(each, BareBackbone)), None)

    def _conclude(self) -> None:
        record, evidence = self._record, self._evidence()
        record.done = True
        if record.framing is None:
            self._set_framing(None)
        if evidence is not None and self._is_likely():
            name, record.certain = evidence.ranking[0][0], evidence.is_certain
            record.gain = 1 if self._history.labels_only else evidence.gain(name)
        elif (given := self._given_backbone()) is not None:
            name = given
        else:
            return
        try:
            networks = self._candidates.networks(name)
        except ValueError as error:  # it is still named
            record.skipped, networks = record.skipped | {name: str(error)}, {}
        record.backbone, record.checkpoint = name, min(networks, default=0)
        for place, network in networks.items():
            error_of_own, framing = closest_framing(self._history, network, record.framing)
            if error_of_own < _ALIKE:
                record.checkpoint, record.framing, record.use = place, framing, "own head"
                return
