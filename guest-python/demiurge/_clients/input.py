"""`ctx.input`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from wit_world.imports import input, input_model, input_reply, input_rewrite, prompt, turn

from demiurge import _host
from demiurge._clients import marks
from demiurge._clients.delivery import DeliveryClient
from demiurge._values import RawInput

_SECTIONS = {"system": prompt.Section.SYSTEM, "user": prompt.Section.USER}


def require_serial(serial: bool) -> None:
    if not serial:
        raise RuntimeError("a parallel input slot cannot change the prompt; list it under `serial` in pipelines.yaml")


def attachments() -> tuple[Mapping[str, Any], ...]:
    return tuple(map(_host.from_json, input.attachments()))


class InputClient(DeliveryClient):
    def __init__(self, *, serial: bool) -> None:
        self._serial = serial

    @property
    def raw_text(self) -> str:
        """What the user sent, or what an earlier slot rewrote it to."""
        return turn.text()

    @cached_property
    def attachments(self) -> tuple[Mapping[str, Any], ...]:
        """Each has an `id`, a `filename`, a `media_type`, a `size_bytes` and a `path` that the slot can read."""
        return attachments()

    @property
    def raw_input(self) -> RawInput:
        return RawInput(self.raw_text, _host.from_json(turn.describe().metadata), self.attachments)

    def add_context(
        self,
        content: str,
        *,
        role: Literal["system", "user"] = "system",
        write_history: bool | None = None,
        untrusted: bool = False,
        private: bool = False,
    ) -> None:
        """Adds text to this turn's prompt. By default user text is stored, and system text lasts one turn."""
        marks.add(untrusted, private)
        self._add(role, content, role.strip() == "user" if write_history is None else bool(write_history))

    def add(
        self,
        section: Literal["system", "user"],
        content: str,
        *,
        history_policy: Literal["persist", "transient"] | None = None,
    ) -> None:
        """As `add_context`, but user text is kept or not by the slot's `history_policy`."""
        if history_policy not in (None, "persist", "transient"):
            raise ValueError(f"history_policy must be persist or transient, not {history_policy!r}")
        self._add(section, content, None if history_policy is None else history_policy == "persist")

    def rewrite(self, text: str) -> None:
        """Gives later slots, the model and the history this text in place of the user's. It needs `input.rewrite`."""
        require_serial(self._serial)
        _host.need("input.rewrite")
        _host.ask(input_rewrite.rewrite, _host.text(text))

    def reply(self, text: str) -> None:
        """Answers in the model's place: the output slots get this text. It needs `input.reply`."""
        require_serial(self._serial)
        _host.need("input.reply")
        _host.ask(input_reply.reply, _host.text(text))

    def use_model(self, name: str) -> None:
        """Has another model of the same provider answer this turn. It needs `model.choose:NAME`."""
        require_serial(self._serial)
        name = _host.text(name, "a model's name")
        _host.need("model.choose", name)
        _host.ask(input_model.choose, name)

    def _add(self, name: str, content: str, keep: bool | None) -> None:
        require_serial(self._serial)
        section = _SECTIONS.get(name.strip())
        if section is None:
            raise ValueError(f"context goes to `system` or `user`, not {name!r}")
        _host.ask(prompt.add, section, _host.text(str(content or "")), keep)
