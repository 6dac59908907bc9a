"""The `ctx` of each phase. An instance serves one call, so they are made ahead and fetch from the host on first use."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from wit_world.imports.types import Role

from demiurge import _returns
from demiurge._clients import session
from demiurge._clients.agents import AgentsClient
from demiurge._clients.bootstrap import BootstrapClient
from demiurge._clients.call import CallClient
from demiurge._clients.capability import CapabilityClient
from demiurge._clients.delivery import DeliveryClient, NoticeClient
from demiurge._clients.history import HistoryClient
from demiurge._clients.input import InputClient, attachments
from demiurge._clients.marks import MarksClient
from demiurge._clients.model import ModelClient
from demiurge._clients.output import OutputClient
from demiurge._clients.skills import SkillsClient
from demiurge._clients.state import StateClient
from demiurge._clients.tools import ToolsClient
from demiurge._clients.turn import describe_turn
from demiurge._clients.turn_result import ResultClient
from demiurge._values import Sender, TurnContext


class _Context:
    slot_path: str
    """The folder of the slot or tool, from the core's root: `agent/input/style_hint`."""
    capability = CapabilityClient()
    marks = MarksClient()
    model = ModelClient()
    data_dir = Path("/own")
    """A lasting folder of the slot's or the package's own. It needs `fs.write:own`."""

    @property
    def slot_id(self) -> str:
        return self.slot_path.rpartition("/")[2]

    @property
    def sender(self) -> Sender:
        """Who the turn is for."""
        return session.sender()


class _InTurn(_Context):
    state = StateClient()
    tools = ToolsClient()

    @cached_property
    def turn(self) -> TurnContext:
        return describe_turn()


class _InConversation(_InTurn):
    history = HistoryClient()
    agents = AgentsClient()


class BootstrapContext(_Context):
    """The `ctx` of a bootstrap slot, which runs once in a session."""

    bootstrap = BootstrapClient()

    @property
    def session_id(self) -> str:
        return session.facts().session_id

    @property
    def core_id(self) -> str:
        return session.facts().core_id

    @property
    def core_revision(self) -> str:
        return session.facts().core_revision

    @property
    def workspace(self) -> str:
        return session.facts().workspace


class InputContext(_InConversation):
    """The `ctx` of an input slot, which runs before the model."""

    def __init__(self, *, serial: bool) -> None:
        self.input = InputClient(serial=serial)
        self.skills = SkillsClient(serial=serial)


class OutputContext(_InConversation):
    """The `ctx` of an output slot, which runs after the model's last step."""

    def __init__(self, *, serial: bool) -> None:
        self.output = OutputClient(serial=serial)
        self.result = ResultClient(serial=serial)


class ToolContext(_InTurn):
    """The `ctx` of an authored tool."""

    output = DeliveryClient()

    @property
    def workspace(self) -> Path:
        return self.output.workspace

    @cached_property
    def attachments(self) -> tuple[Mapping[str, Any], ...]:
        """The files that came with the user's message, as in `ctx.input.attachments`."""
        return attachments()


class CommandContext(ToolContext, _InConversation):
    """The `ctx` of a command, which runs when someone types `/NAME`."""


class ToolHookContext(_InTurn):
    """The `ctx` of a `before_tool` or `after_tool` slot, which runs around the calls of the tools that it names."""

    call = CallClient()
    output = NoticeClient()


_BY_ROLE: dict[Role, _Context] = {
    Role.BOOTSTRAP: BootstrapContext(),
    Role.INPUT: InputContext(serial=True),
    Role.PARALLEL_INPUT: InputContext(serial=False),
    Role.OUTPUT: OutputContext(serial=True),
    Role.PARALLEL_OUTPUT: OutputContext(serial=False),
    Role.TOOL: ToolContext(),
}
_COMMAND, _TOOL_HOOK = CommandContext(), ToolHookContext()


def enter(role: Role, slot_path: str, *given: object) -> _Context:
    ctx = _BY_ROLE[role]
    if role is Role.TOOL and not given:
        ctx = _TOOL_HOOK
    elif role is Role.TOOL and isinstance(given[0], str):
        ctx = _COMMAND
    ctx.slot_path = slot_path
    return ctx


def returned(ctx: _Context, value: object) -> str | None:
    """What the host takes of the value that the entrypoint returned. It takes nothing of a slot's."""
    if ctx is _COMMAND:
        return _returns.of_command(value)
    return _returns.of_tool(value) if isinstance(ctx, ToolContext) else None
