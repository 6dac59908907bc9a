"""`ctx.result`."""

from wit_world.imports import output, turn_result

from demiurge._host import JsonValue, ask, from_json, to_json


class ResultClient:
    def __init__(self, *, serial: bool) -> None:
        self._serial = serial

    @property
    def value(self) -> JsonValue:
        """The turn's result so far, or None."""
        result = output.turn_result()
        return None if result is None else from_json(result)

    def set(self, value: JsonValue) -> None:
        """Sets the turn's result. A dictionary is merged into an earlier one at the top level."""
        if not self._serial:
            raise RuntimeError(
                "a parallel output slot cannot change ctx.result; list it under `serial` in pipelines.yaml"
            )
        ask(turn_result.set, to_json(value))
