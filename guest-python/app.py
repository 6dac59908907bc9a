"""The guest's exports. Importing this module, when the binary is built, makes the snapshot that calls start from."""

import inspect
import marshal
from importlib.util import MAGIC_NUMBER

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports.types import Ending, Ending_Done, Entrypoint, Role

from demiurge import _contexts, _host
from demiurge._adapters import unclosed
from demiurge._runtime import event_loop, failure, importer, scripts, snapshot, warming

# The host names this module only as a call starts, so it has to be in the snapshot.
__all__ = ["Entry", "scripts"]


class Entry(exports.Entry):
    def run(self, role: Role, slot_path: str, entrypoint: Entrypoint, arguments: str | None) -> Ending:
        try:
            given = () if arguments is None else (_host.from_json(arguments),)
            ctx = _contexts.enter(role, slot_path, *given)
            value = importer.load(entrypoint)(ctx, *given)
            if value is not None and inspect.isawaitable(value):
                value = event_loop.run(value)
            ending: Ending = Ending_Done(_contexts.returned(ctx, value))
        except BaseException as error:
            ending = failure.ending(error)
        return failure.after_writing_out(ending) if unclosed.opened or unclosed.failures else ending

    def check(self, entrypoint: Entrypoint, arguments: int) -> Ending:
        try:
            function = importer.load(entrypoint)
            try:
                inspect.signature(function).bind(*range(arguments))
            except TypeError:
                takes = "ctx" if arguments == 1 else "ctx, args"
                raise TypeError(f"the entrypoint must be callable as {entrypoint.function}({takes})") from None
            return Ending_Done(None)
        except BaseException as error:
            return failure.ending(error)

    def compile(self, path: str, source: bytes) -> bytes:
        importer.activate()
        try:
            code = compile(source, path, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise Err((max(error.lineno or 0, 0), _host.text(f"{type(error).__name__}: {error.msg}"))) from None
        except Exception as error:
            raise Err((0, _host.text(f"{type(error).__name__}: {error}"))) from None
        return MAGIC_NUMBER.ljust(importer.PYC_HEADER, b"\0") + marshal.dumps(code)

    def ping(self) -> None:
        pass

    def link_native(self) -> None:
        """The linker replaces this."""

    def import_library(self, name: str, barred: list[str]) -> None:
        if (cause := warming.import_library(name, barred)) is not None:
            raise Err(_host.text(cause))

    def settle(self) -> tuple[bytes, list[str]]:
        return warming.settle()

    def forget_host(self) -> None:
        """The linker replaces this."""


snapshot.prepare(Entry().run)
