"""`ctx.model`."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

from wit_world.imports import model_call, model_embed

from demiurge._host import ask, from_json, need, optional_text, text, to_json
from demiurge._runtime import event_loop
from demiurge._values import Completion, Usage


class ModelClient:
    """Asks a model of the turn's provider. The key stays in the host, and the tokens are charged to the caller."""

    async def complete(
        self,
        prompt: str,
        *,
        system: str | None = None,
        schema: Mapping[str, Any] | None = None,
        model: str | None = None,
        max_tokens: int | None = None,
    ) -> Completion:
        """One answer, with no history and no tools. It needs `model.call`, or `model.call:MODEL` for another model."""
        if max_tokens is not None and not (isinstance(max_tokens, int) and 0 < max_tokens < 2**32):
            raise ValueError(f"max_tokens must be a whole number above 0, not {max_tokens!r}")
        request = model_call.Request(
            text(prompt, "the prompt"),
            optional_text(system, "system"),
            None if schema is None else to_json(schema),
            optional_text(model, "model"),
            max_tokens,
        )
        need("model.call", request.model)
        operation = ask(model_call.start, request)
        await event_loop.finished(operation)
        answer = ask(model_call.finish, operation)
        usage = Usage(answer.usage.input_tokens, answer.usage.output_tokens)
        return Completion(answer.text, None if answer.data is None else from_json(answer.data), usage)

    async def embed(self, texts: Iterable[str], *, model: str | None = None) -> list[list[float]]:
        """A vector for each text, in their order. It needs `model.embed` or `model.embed:MODEL`."""
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts; write embed([text])")
        listed, model = [text(one, "a text to embed") for one in texts], optional_text(model, "model")
        need("model.embed", model)
        operation = ask(model_embed.start, listed, model)
        await event_loop.finished(operation)
        return [array("d", packed).tolist() for packed in ask(model_embed.finish, operation)]
