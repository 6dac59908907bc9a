from demiurge.sdk import OutputContext


def process(ctx: OutputContext) -> None:
    ctx.output.send_text(ctx.output.response_text)
