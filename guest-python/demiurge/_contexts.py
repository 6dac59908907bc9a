"""The `ctx` of each phase. An instance serves one call, so they are made ahead and fetch from the host on first use."""

from functools import cached_property
from pathlib import Path

from wit_world.imports.types import Role

from demiurge._clients import session
from demiurge._clients.agents import AgentsClient
from demiurge._clients.bootstrap import BootstrapClient
from demiurge._clients.capability import CapabilityClient
from demiurge._clients.delivery import DeliveryClient
from demiurge._clients.history import HistoryClient
from demiurge._clients.input import InputClient
from demiurge._clients.output import OutputClient
from demiurge._clients.skills import SkillsClient
from demiurge._clients.state import StateClient
from demiurge._clients.tools import ToolsClient
from demiurge._clients.turn import describe_turn
from demiurge._clients.turn_result import ResultClient
from demiurge._values import TurnContext


class _Context:
    slot_path: str
    """The folder of the slot or tool, from the core's root: `agent/input/style_hint`."""
    capability = CapabilityClient()
    data_dir = Path("/own")
    """A lasting folder of the slot's or the package's own. It needs `fs.write:own`."""

    @property
    def slot_id(self) -> str:
        return self.slot_path.rpartition("/")[2]


class _InTurn(_Context):
    state = StateClient()

    @cached_property
    def turn(self) -> TurnContext:
        return describe_turn()


class _SlotInTurn(_InTurn):
    history = HistoryClient()
    tools = ToolsClient()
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


class InputContext(_SlotInTurn):
    """The `ctx` of an input slot, which runs before the model."""

    def __init__(self, *, serial: bool) -> None:
        self.input = InputClient(serial=serial)
        self.skills = SkillsClient(serial=serial)


class OutputContext(_SlotInTurn):
    """The `ctx` of an output slot, which runs after the model's last step."""

    def __init__(self, *, serial: bool) -> None:
        self.output = OutputClient()
        self.result = ResultClient(serial=serial)


class ToolContext(_InTurn):
    """The `ctx` of an authored tool."""

    output = DeliveryClient()

    @property
    def workspace(self) -> Path:
        return self.output.workspace


_BY_ROLE: dict[Role, _Context] = {
    Role.BOOTSTRAP: BootstrapContext(),
    Role.INPUT: InputContext(serial=True),
    Role.PARALLEL_INPUT: InputContext(serial=False),
    Role.OUTPUT: OutputContext(serial=True),
    Role.PARALLEL_OUTPUT: OutputContext(serial=False),
    Role.TOOL: ToolContext(),
}


def enter(role: Role, slot_path: str) -> _Context:
    ctx = _BY_ROLE[role]
    ctx.slot_path = slot_path
    return ctx
