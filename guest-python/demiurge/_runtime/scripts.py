"""The guest's side of `run_python`: runs the model's code, or a skill's script, as a program."""

import ast
import linecache
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from wit_world.imports import tools

from demiurge._clients import session
from demiurge._contexts import ToolContext
from demiurge._host import ask, from_json, text, to_json
from demiurge._runtime.failure import CORE
from demiurge._values import ToolResult

_CODE_FILE = f"{CORE}code.py"
_PICTURES = {".png", ".jpg", ".jpeg", ".gif", ".webp"}


def call_tool(name: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> str:
    """Calls one of the model's other tools, and returns its text. A failed or refused call raises."""
    operation = ask(tools.start, text(name, "a tool's name"), to_json({**(arguments or {}), **more}))
    result = ToolResult(**from_json(ask(tools.finish, operation)))
    if result.is_error:
        raise RuntimeError(result.content)
    return result.content


def execute(ctx: ToolContext, args: dict[str, Any]) -> ToolResult:
    script = args["script"]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=script or _CODE_FILE, call_tool=call_tool)
    sys.argv = [script or "code.py", *args["args"]]
    try:
        if script:
            sys.path.insert(0, str(Path(script).parent))
            exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))
        else:
            _run_as_cell(args["code"], vars(main))
    except SystemExit as stop:
        if stop.code not in (None, 0):
            return ToolResult(f"It exited with: {stop.code}", is_error=True)
    finally:
        sys.stdout.flush()
    return _hand_back(ctx, [Path(name) for name in args["files"]])


def _run_as_cell(code: str, names: dict[str, Any]) -> None:
    """Prints the value of a last expression, as a notebook does, since models often count on that."""
    linecache.cache[_CODE_FILE] = (len(code), None, code.splitlines(keepends=True), _CODE_FILE)
    tree = ast.parse(code, _CODE_FILE)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, _CODE_FILE, "exec", dont_inherit=True), names)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), _CODE_FILE, "eval", dont_inherit=True), names)
        if value is not None:
            print(repr(value))


def _hand_back(ctx: ToolContext, files: list[Path]) -> ToolResult:
    """The host takes a file from the session's folder, and not from `/tmp`, so each passes through there."""
    for file in files:
        copy = Path(session.facts().session_root, "run_python", file.name)
        try:
            shutil.copyfile(file, copy)
            ctx.output.send_file(copy)
        finally:
            copy.unlink(missing_ok=True)
    sent = f"Sent to the user: {', '.join(file.name for file in files)}" if files else ""
    return ToolResult(sent, images=[file for file in files if file.suffix.lower() in _PICTURES])
