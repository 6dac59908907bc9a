from demiurge.sdk import OutputContext


def process(ctx: OutputContext) -> None:
    """Runs after the model has replied. A notice is shown, and is not kept in the history."""
    if "```" in ctx.output.response_text:
        ctx.output.notice("Read the code before you run it.")
