"""`ctx.skills`."""

from wit_world.imports import skills

from demiurge._clients.input import require_serial
from demiurge._host import ask, need, text


class SkillsClient:
    def __init__(self, *, serial: bool) -> None:
        self._serial = serial

    def activate(self, name: str) -> None:
        """Puts a skill's body in this turn's prompt. It needs `skill.activate`; an unknown name is passed over."""
        require_serial(self._serial)
        name = text(name, "a skill's name")
        need("skill.activate", name)
        ask(skills.activate, name)
