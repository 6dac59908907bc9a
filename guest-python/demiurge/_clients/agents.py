"""`ctx.agents`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from wit_world.imports import agents_run, agents_spawn
from wit_world.imports.types import ChildRequest

from demiurge._host import ask, from_json, need, text, to_json
from demiurge._runtime import event_loop
from demiurge._values import AgentDeliverySummary, AgentRunResult, AgentSpawnHandle, AgentToolSummary

Names: TypeAlias = list[str] | tuple[str, ...] | set[str]
Slots: TypeAlias = Literal["all"] | Names | None
Tools: TypeAlias = Literal["all", "none"] | Names | None


class AgentsClient:
    """A child has a session of its own. By default it runs `base_input` and `base_output`, with all its tools."""

    async def run(
        self,
        core_id: str,
        raw_input: str,
        *,
        context: str | Iterable[str] | None = None,
        input_slots: Slots = None,
        output_slots: Slots = None,
        use_bootstrap: bool = False,
        tools: Tools = "all",
        quarantine: Mapping[str, Any] | None = None,
    ) -> AgentRunResult:
        """Runs one turn of a child agent and waits for it. It needs `agents.run:CORE`.

        With a JSON Schema as `quarantine`, the child has only tools that read, and `result` is its checked answer.
        """
        request = _request(core_id, raw_input, context, input_slots, output_slots, tools, use_bootstrap)
        need("agents.run", request.core)
        if quarantine is None:
            operation = ask(agents_run.start, request)
        else:
            operation = ask(agents_run.start_quarantined, request, to_json(quarantine))
        await event_loop.finished(operation)
        fields = from_json(ask(agents_run.finish, operation))
        fields["deliveries"] = tuple(AgentDeliverySummary(**one) for one in fields["deliveries"])
        fields["tools"] = tuple(AgentToolSummary(**one) for one in fields["tools"])
        return AgentRunResult(**fields)

    def spawn(
        self,
        core_id: str,
        raw_input: str,
        *,
        context: str | Iterable[str] | None = None,
        input_slots: Slots = None,
        output_slots: Slots = None,
        use_bootstrap: bool = False,
        tools: Tools = "all",
    ) -> AgentSpawnHandle:
        """Starts a child agent as a background task. It needs `agents.spawn:CORE`."""
        request = _request(core_id, raw_input, context, input_slots, output_slots, tools, use_bootstrap)
        need("agents.spawn", request.core)
        handle = ask(agents_spawn.spawn, request)
        return AgentSpawnHandle(handle.task_id, handle.core_id, handle.session_id)


def _request(
    core_id: str,
    raw_input: str,
    context: str | Iterable[str] | None,
    input_slots: Slots,
    output_slots: Slots,
    tools: Tools,
    use_bootstrap: bool,
) -> ChildRequest:
    fragments = [context] if isinstance(context, str) else context or ()
    return ChildRequest(
        core=text(core_id, "core_id"),
        text=text(raw_input, "raw_input"),
        context=[text(str(fragment)) for fragment in fragments if str(fragment).strip()],
        input_slots=_selection(input_slots or ["base_input"], "input_slots"),
        output_slots=_selection(output_slots or ["base_output"], "output_slots"),
        tools=[] if tools == "none" else _selection(tools, "tools"),
        use_bootstrap=bool(use_bootstrap),
    )


def _selection(names: str | Names | None, what: str) -> list[str] | None:
    if names is None or names == "all":
        return None
    if isinstance(names, str):
        raise ValueError(f"{what} takes a list of names; write [{names!r}]")
    return [text(name, f"a name in {what}") for name in names]
