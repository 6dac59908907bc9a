"""`ctx.bootstrap`."""

from wit_world.imports import bootstrap

from demiurge import _host
from demiurge._clients import marks, session


class BootstrapClient:
    @property
    def workspace(self) -> str:
        return session.facts().workspace

    def add(self, text: str, *, untrusted: bool = False, private: bool = False) -> None:
        """Adds text to the system message of every turn in this session, and the marks that it carries."""
        marks.add(untrusted, private)
        _host.ask(bootstrap.add, _host.text(str(text or "")))
