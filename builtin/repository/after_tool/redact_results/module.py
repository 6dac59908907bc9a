import json

from redact import Redactor

from demiurge.sdk import ToolHookContext


def process(ctx: ToolHookContext) -> None:
    result = ctx.call.result
    if result is None:
        return
    redactor, text = Redactor(__file__), result.model_output or result.content
    clean = redactor.clean(text)
    # A replacement drops the result's other forms, so a secret in any of them calls for one.
    data = None if result.data is None else json.dumps(result.data, ensure_ascii=False)
    others = (form for form in (result.content, result.display_output, data) if form and form != text)
    if clean != text or any(redactor.clean(form) != form for form in others):
        ctx.call.replace(clean)
