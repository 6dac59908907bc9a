"""`ctx.output`."""

from functools import cached_property
from typing import Any

from wit_world.imports import output, output_rewrite, turn

from demiurge import _host
from demiurge._clients.delivery import DeliveryClient


class OutputClient(DeliveryClient):
    def __init__(self, *, serial: bool) -> None:
        self._serial = serial

    @property
    def response_text(self) -> str:
        """The model's final text, after any rewrite. The user sees it only if a slot sends it."""
        return output.response_text()

    @property
    def content(self) -> str:
        return self.response_text

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(_host.from_json(turn.describe().metadata))

    def rewrite(self, text: str) -> None:
        """Gives later slots, the user and the history this text in place of the model's. It needs `output.rewrite`."""
        if not self._serial:
            raise RuntimeError(
                "a parallel output slot cannot rewrite the reply; list it under `serial` in pipelines.yaml"
            )
        _host.need("output.rewrite")
        _host.ask(output_rewrite.rewrite, _host.text(text))
