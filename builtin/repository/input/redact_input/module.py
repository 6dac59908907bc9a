from redact import Redactor

from demiurge.sdk import InputContext


def process(ctx: InputContext) -> None:
    clean = Redactor(__file__).clean(ctx.input.raw_text)
    if clean != ctx.input.raw_text:
        ctx.input.rewrite(clean)
        ctx.input.notice("Part of your message was redacted before the model saw it.")
