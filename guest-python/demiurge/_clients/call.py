"""`ctx.call`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wit_world.imports import tool_call, tool_rewrite

from demiurge import _host
from demiurge._values import ToolResult


class CallClient:
    """The tool call that the slot runs around. What the slot asks for takes effect when it has ended without error."""

    @cached_property
    def _facts(self) -> tool_call.Facts:
        _observe()
        return _host.ask(tool_call.describe)

    @property
    def name(self) -> str:
        return self._facts.name

    @property
    def caller(self) -> str:
        """`model`, or the folder of the slot, tool or command that made the call."""
        return self._facts.caller

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """A copy: changing it changes the call only once it is passed to `rewrite`."""
        _observe()
        return dict(_host.from_json(_host.ask(tool_call.arguments)))

    @cached_property
    def result(self) -> ToolResult | None:
        """What the tool gave back. It is None in `before_tool`."""
        _observe()
        fields = _host.ask(tool_call.outcome)
        return None if fields is None else ToolResult(**_host.from_json(fields))

    def deny(self, reason: str) -> None:
        """Stops the call, or in `after_tool` withholds its result. The caller is told the reason."""
        _observe()
        _host.ask(tool_call.deny, _host.text(reason, "the reason"))

    def ask(self, reason: str) -> None:
        """Has the operator asked before the call runs, or in `after_tool` before its result is handed on."""
        _observe()
        _host.ask(tool_call.ask, _host.text(reason, "the reason"))

    def rewrite(self, arguments: Mapping[str, Any]) -> None:
        """In `before_tool`, gives the call these arguments in place of all its own. It needs `tool.rewrite:NAME`."""
        _host.need("tool.rewrite", self.name)
        if not isinstance(arguments, Mapping):
            raise TypeError(f"the arguments must be a dictionary, not {type(arguments).__name__}")
        _host.ask(tool_rewrite.rewrite, _host.to_json(arguments))
        self.arguments = dict(arguments)

    def replace(self, text: str) -> None:
        """In `after_tool`, puts this text in place of the whole result. It needs `tool.rewrite:NAME`."""
        _host.need("tool.rewrite", self.name)
        _host.ask(tool_rewrite.replace, _host.text(text))
        self.result = ToolResult(text, is_error=bool(self.result and self.result.is_error))


def _observe() -> None:
    _host.need("tool.observe", "*")
