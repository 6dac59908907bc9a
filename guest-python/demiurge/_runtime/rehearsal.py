"""Makes a few calls against a stand-in for the host, before the snapshot is taken.

CPython writes to a function's code, to its types and to its caches during the first runs, as it specializes them. In a
snapshot that has not run, every call would do that work again, and the host would copy back each page that it wrote.
"""

import marshal
import os
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import componentize_py_runtime
from componentize_py_types import Ok
from wit_world.imports import session
from wit_world.imports.types import Ending, Ending_Done, Entrypoint, Module, Role

from demiurge import _host
from demiurge._clients.session import facts
from demiurge._runtime import fresh, importer

Run: TypeAlias = Callable[[Role, str, Entrypoint, str | None], Ending]

# CPython specializes an instruction when it has run twice, and tries again a few times if that fails.
_ROUNDS = 8

_SOURCE = """
from demiurge.sdk import InputContext

def before(ctx: InputContext) -> None:
    ctx.input.add_context(ctx.input.raw_text + ctx.slot_id, role="user")
    ctx.state.session.set("key", ctx.state.session.get("key", ctx.input.workspace.name))

def after(ctx):
    ctx.output.send_text(ctx.output.response_text)

def tool(ctx, args):
    return f"{args['number']}"
"""
_CALLS = [(Role.INPUT, "before", None), (Role.OUTPUT, "after", None), (Role.TOOL, "tool", '{"number": 1}')]


def _answer(index: int, arguments: list[object]) -> object:
    """What the host would give to the binding that calls this. Most of them give a result that holds text."""
    binding = sys._getframe(1).f_code.co_name
    if binding == "describe":
        return session.Facts("", "", "", "", "")
    return "text" if binding in ("text", "response_text") else Ok("1")


def rehearse(run: Run) -> None:
    """`run` is the guest's export. Nothing of these calls is left to be seen."""
    code = bytes(importer.PYC_HEADER) + marshal.dumps(compile(_SOURCE, "rehearsal", "exec"))
    host: Any = componentize_py_runtime
    before = host.call_import, sys.meta_path, sys.path, dict(os.environ)
    host.call_import = _answer
    for role, function, arguments in _CALLS * _ROUNDS:
        os.environ["HOME"] = "/"
        fresh.seed_random()
        entrypoint = Entrypoint("rehearsal", Module("rehearsal", False, code, True), function, [])
        ending = run(Role(role.value), "rehearsal", entrypoint, arguments)
        if not isinstance(ending, Ending_Done):
            raise RuntimeError(f"the rehearsal failed: {ending.value}")
        del sys.modules[f"{importer.PACKAGE}.rehearsal"]
        facts.cache_clear()
        _host.forget_grants()
    host.call_import, sys.meta_path, sys.path, variables = before
    os.environ.clear()
    os.environ.update(variables)
