"""`ctx.output`."""

from functools import cached_property
from typing import Any

from wit_world.imports import output, turn

from demiurge._clients.delivery import DeliveryClient
from demiurge._host import from_json


class OutputClient(DeliveryClient):
    @property
    def response_text(self) -> str:
        """The model's final text. The user sees it only if a slot sends it."""
        return output.response_text()

    @property
    def content(self) -> str:
        return self.response_text

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(from_json(turn.describe().metadata))
