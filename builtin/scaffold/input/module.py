from demiurge.sdk import InputContext


def process(ctx: InputContext) -> None:
    """Runs before the model is called. System context lasts for this turn only."""
    if ctx.input.raw_text.lower().startswith("tl;dr"):
        ctx.input.add_context("Answer in one sentence.", role="system")
