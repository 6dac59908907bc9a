from redact import Redactor

from demiurge.sdk import OutputContext


def process(ctx: OutputContext) -> None:
    clean = Redactor(__file__).clean(ctx.output.response_text)
    if clean != ctx.output.response_text:
        ctx.output.rewrite(clean)
