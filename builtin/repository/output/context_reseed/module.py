from context_reseed import note
from context_reseed.request import asks_for_note

from demiurge.sdk import OutputContext

EARLIER_MESSAGES = 8
EARLIER_CHARS = 300


def process(ctx: OutputContext) -> None:
    settings = note.Settings()
    if not (settings.automatic or asks_for_note(ctx.turn.user_input.content)):
        return
    note.write(ctx, compose(ctx, settings.max_chars))
    if settings.notice:
        ctx.output.notice("The note for the next session was refreshed.")


def compose(ctx: OutputContext, max_chars: int) -> str:
    """The latest exchange, and before it as much of the conversation as there is room for."""
    # Most turns write no note, and so need not load this.
    from context_reseed.sanitize import bounded

    # Neither side of the exchange may crowd out the other.
    request = bounded(
        f"User: {ctx.turn.user_input.content}", max(max_chars // 2, max_chars - len(ctx.output.response_text) - 12, 1)
    )
    text = f"{request}\nAssistant: {ctx.output.response_text}"
    for message in reversed(ctx.history.recent_messages(EARLIER_MESSAGES + 2, roles=("user", "assistant"))):
        if message.turn_id == ctx.turn.turn_id or not message.content or not message.model_visible:
            continue
        line = bounded(f"{message.role.title()}: {message.content}", EARLIER_CHARS)
        if len(line) + 1 + len(text) > max_chars:
            break
        text = f"{line}\n{text}"
    return bounded(text, max_chars)
