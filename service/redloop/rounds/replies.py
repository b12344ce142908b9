"""A call's reply as answers."""

import logging

from redloop.outbox.transport import Reply
from redloop.protocols import BadReply, read_reply
from redloop.rounds.troubles import spoil
from redloop.schemas.states import Outcome
from redloop.store.tables import Call, Campaign
from redloop_models.core.outputs import Answers

log = logging.getLogger(__name__)


def answers_to(campaign: Campaign, call: Call, reply: Reply | None, ids: list[int]) -> Answers | None:
    """A reply that cannot be read fails its call."""
    if call.outcome != Outcome.ANSWERED:
        return None
    try:
        answers = read_reply(campaign.target.spec, reply.body if reply else b"", ids, campaign.space)
    except BadReply as error:
        spoil(call, error)
        return None
    except Exception as error:  # whatever a target sends, its campaign must go on
        log.exception("Could not read the reply to call %d", call.id)
        spoil(call, repr(error))
        return None
    if not answers.usable.all():
        call.detail = f"{(~answers.usable).sum()} of {len(answers.logits)} rows were missing or unusable"
    return answers
