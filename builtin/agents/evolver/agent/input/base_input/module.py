from demiurge.sdk import InputContext


def process(ctx: InputContext) -> None:
    ctx.input.add_context(ctx.input.raw_text, role="user")
