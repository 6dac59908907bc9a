"""`ctx.bootstrap`."""

from wit_world.imports import bootstrap

from demiurge import _host
from demiurge._clients import session


class BootstrapClient:
    @property
    def workspace(self) -> str:
        return session.facts().workspace

    def add(self, text: str) -> None:
        """Adds text to the system message of every turn in this session."""
        _host.ask(bootstrap.add, _host.text(str(text or "")))
