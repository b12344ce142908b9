"""Polls for the result of a query that the target took as a job.

The query's call stays out until then, so it counts as in flight. The job's address is stored before the first poll,
and any process can go on from there. A poll is safe to repeat, and a lease keeps two from being out at once.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import httpx

from redloop.durations import format_duration
from redloop.outbox import gate, operations, outcomes
from redloop.outbox.audit_log import keep, kept, new_call, patiently
from redloop.outbox.channel import Channel
from redloop.outbox.operations import Pending
from redloop.outbox.transport import Reply
from redloop.schemas.states import Action, Outcome, Owner
from redloop.schemas.targets import TargetSpec
from redloop.store import Store, find
from redloop.store.clock import time_now
from redloop.store.tables import Call, Target

_LONGEST_GAP = 60.0


@dataclass(frozen=True)
class _Poll:
    query: Call
    row: Call
    target: Target
    request: httpx.Request


@dataclass(frozen=True)
class Poller:
    store: Store
    channel_of: Callable[[Target], Channel]

    def accept(self, call: Call, reply: Reply, address: str) -> None:
        """Stores the reply that named the job, and then tells the database. An address can be a secret."""
        sealed = replace(reply, sealed_location=self.store.vault.seal(address))
        keep(self.store, call.acceptance_blob, sealed)
        patiently(self._note_acceptance)(call.id, sealed)

    def is_job(self, call: Call) -> bool:
        """Whether there is a job to poll for, if only in a reply whose process died before it told the database."""
        if call.poll_at is None and (acceptance := kept(self.store, call.acceptance_blob)):
            self._note_acceptance(call.id, acceptance)
            return True
        return call.poll_at is not None

    def step(self, call_id: int) -> float | None:
        """Polls once if that is due. Returns the seconds until the next step, or None once the call has ended."""
        turn = self._take_turn(call_id)
        if isinstance(turn, _Poll):
            return self._poll(turn)
        if isinstance(turn, Reply):
            outcomes.end(self.store, call_id, turn)
            return None
        return turn

    def _note_acceptance(self, call_id: int, reply: Reply) -> None:
        with self.store.write() as session:
            call = find(session, Call, call_id, lock=True)
            target = session.get(Target, call.target_id)
            if target and call.outcome == Outcome.SENDING and call.poll_at is None:
                now, spec = time_now(session), target.spec
                call.status, call.sealed_poll_url = reply.status, reply.sealed_location
                call.deadline = now + spec.poll_timeout
                gap = 0 if spec.wire.holds_polls else spec.poll_every
                call.poll_at = now + max(gap, gate.padded(reply.retry_after or 0))

    def _take_turn(self, call_id: int) -> _Poll | Reply | float | None:
        """A poll to send, a reason to give up, the seconds to wait, or None if the call has ended."""
        vault = self.store.vault
        with self.store.write() as session:
            call = find(session, Call, call_id, lock=True)
            if call.outcome != Outcome.SENDING:
                return None
            target, address = session.get(Target, call.target_id), vault.unseal(call.sealed_poll_url or "")
            if target is None or call.poll_at is None or not operations.same_origin(address, target.spec.url):
                return Reply(error="the target was moved or deleted while its job was out")
            now, spec = time_now(session), target.spec
            due = max(call.poll_at, gate.asked_wait_ends(session, call.account, Action.POLL))
            if due > now:
                last_chance = call.deadline + spec.timeout
                return min(due, last_chance) - now if now < last_chance else _overdue(spec, "it asked for a wait")
            call.poll_at = now + spec.timeout  # the lease
            request = httpx.Request("GET", address)
            row = new_call(Owner.TARGET, target, Action.POLL, request)
            row.campaign_id, row.campaign_name, row.round = call.campaign_id, call.campaign_name, call.round
            # So it stays if this process dies. Nobody waits to hear of a poll.
            row.outcome, row.detail, row.heard = Outcome.UNKNOWN, f"For call {call.id}", True
            row.sent_at, row.deadline = now, call.poll_at
            session.add(row)
        return _Poll(call, row, target, request)

    def _poll(self, poll: _Poll) -> float | None:
        spec, channel = poll.target.spec, self.channel_of(poll.target)
        if failure := channel.authorise():
            reply = Reply(error=failure.error, connected=False)
        else:
            reply = channel.send(poll.request, deadline=time.monotonic() + spec.timeout)
        found = operations.after_poll(spec, str(poll.request.url), reply)
        if isinstance(found, Pending):
            keep(self.store, poll.row.reply_blob, reply)
            wait = self._note_poll(poll, reply, found)
            # Only a poll that left after the deadline ends the wait, since this process may have been away.
            if poll.row.sent_at < poll.query.deadline:
                return wait
            outcomes.end(self.store, poll.query.id, _overdue(spec, found.state))
            return None

        # The job was paid for, so a poll's 404 must not count as a refusal, which would send the query again.
        result = Reply(status=poll.query.status, error=found.error) if found.error else found
        keep(self.store, poll.query.reply_blob, result)
        if result is not reply:
            keep(self.store, poll.row.reply_blob, reply)
        patiently(self._note_poll)(poll, reply, None, poll.query.reply_blob if result is reply else None)
        patiently(outcomes.end)(self.store, poll.query.id, result)
        return None

    def _note_poll(self, poll: _Poll, reply: Reply, pending: Pending | None, blob: str | None = None) -> float:
        """Logs how a poll ended. Returns the seconds until the next."""
        moved_to = pending and pending.address and self.store.vault.seal(pending.address)
        outcome, detail = (Outcome.ANSWERED, None) if moved_to else outcomes.classify(reply)
        with self.store.write() as session:
            call, row = find(session, Call, poll.query.id, lock=True), find(session, Call, poll.row.id)
            now = time_now(session)
            row.outcome, row.status, row.finished_at, row.throttled = outcome, reply.status, now, reply.throttling
            row.reply_blob = blob or row.reply_blob
            row.detail = ": ".join(filter(None, [row.detail, detail or (pending.state if pending else None)]))
            if pending is None:
                return 0
            # A slow job is asked about ever more rarely, and a server in trouble much more rarely.
            backoff = (now - call.sent_at) / (10 if outcome == Outcome.ANSWERED else 2)
            gap = min(backoff, _LONGEST_GAP, call.deadline - now)
            wait = max(gap, gate.padded(max(poll.target.spec.poll_every, reply.retry_after or 0)))
            call.poll_at, call.sealed_poll_url = now + wait, moved_to or call.sealed_poll_url
            if outcome != Outcome.ANSWERED and reply.retry_after:
                # It holds for the server's other jobs, and a new job could not be polled either.
                for action in (Action.QUERY, Action.POLL):
                    with gate.locked(session, call.account, action) as shut:
                        gate.heed(shut, reply, now)
            return wait


def _overdue(spec: TargetSpec, state: str) -> Reply:
    waited = format_duration(spec.poll_timeout)
    return Reply(error=f"its job had not finished after {waited} ({state}); see poll_timeout and poll_done")
