"""`ctx.turn`."""

from wit_world.imports import turn

from demiurge._clients import session
from demiurge._host import from_json
from demiurge._values import AgentInput, Sender, TurnContext


def describe_turn() -> TurnContext:
    around, facts = session.facts(), turn.describe()
    metadata = from_json(facts.metadata)
    return TurnContext(
        session_id=around.session_id,
        turn_id=facts.turn_id,
        core_id=around.core_id,
        core_revision=around.core_revision,
        user_input=AgentInput(turn.text(), dict(metadata)),
        metadata=metadata,
        sender=Sender(facts.channel, facts.sender_id, facts.sender_name, facts.sender_is_operator),
    )
