"""`ctx.capability`."""

from wit_world.imports import capability as host

from demiurge._host import ask, text


class CapabilityClient:
    """Asks about the caller's own grants, whatever `slot_path` says. A bare name is held when any scope of it is."""

    def can(self, capability: str, *, slot_path: str | None = None) -> bool:
        return host.can(text(capability, "a capability"))

    def require(self, capability: str, *, slot_path: str | None = None) -> None:
        """Raises `CapabilityDenied` unless the capability is held."""
        ask(host.require, text(capability, "a capability"))
