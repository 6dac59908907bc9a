"""What a tool or a command returned, as the JSON that the host takes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wit_world.imports import pictures

from demiurge._host import ask, optional_text, text, to_json
from demiurge._values import Prompt, ToolResult


def of_tool(value: object) -> str:
    """A tool may return a `ToolResult`, a dictionary of its fields, other JSON data, or text."""
    if isinstance(value, ToolResult):
        result = value
    elif isinstance(value, Mapping) and "content" in value:
        result = _from_fields(value)
    elif isinstance(value, Mapping | list):
        result = ToolResult(_shown(value), data=value)
    else:
        result = ToolResult("" if value is None else str(value))
    if isinstance(result.images, bytes | str | os.PathLike):
        raise TypeError("images takes a list of pictures; write images=[picture]")
    for image in result.images:
        ask(
            pictures.add, Path(image).read_bytes() if isinstance(image, str | os.PathLike) else bytes(memoryview(image))
        )
    fields = {
        "content": text(str(result.content)),
        "data": result.data,
        "is_error": bool(result.is_error),
        "terminate": bool(result.terminate),
        "model_output": optional_text(result.model_output, "model_output"),
        "display_output": optional_text(result.display_output, "display_output"),
    }
    return to_json(fields)


def _from_fields(value: Mapping[str, Any]) -> ToolResult:
    """Keys that are no fields of a `ToolResult` are the tool's own data, and go with `content` as JSON."""
    fields = {name: item for name, item in value.items() if name in ToolResult.__match_args__}
    # A service's own answer can have a list of addresses under this name.
    images = fields.get("images")
    if not (isinstance(images, list | tuple) and images and all(isinstance(one, bytes | Path) for one in images)):
        fields.pop("images", None)
    if len(fields) < len(value):
        shown = _shown({name: item for name, item in value.items() if name == "content" or name not in fields})
        fields.setdefault("data", json.loads(shown))
        # With `terminate`, the content is the turn's reply, and is read by a person.
        if not fields.get("terminate"):
            fields["content"] = shown
    return ToolResult(**fields)


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def of_command(value: object) -> str | None:
    if isinstance(value, Mapping) and value.keys() == {"prompt"}:
        value = Prompt(value["prompt"])
    if isinstance(value, Prompt):
        if not text(value.text, "a prompt").strip():
            raise ValueError("the command returned an empty prompt")
        return to_json({"prompt": text(value.text)})
    if value is not None and not isinstance(value, str):
        raise TypeError(f"a command returns text, a Prompt or None, not {type(value).__name__}")
    return None if value is None else to_json({"text": text(value)})
