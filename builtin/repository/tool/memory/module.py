import fcntl
import json
import os
from typing import Any

from memory_basic import files

from demiurge.sdk import ToolContext, ToolResult


class Refused(Exception):
    """A change that the model can put right and ask for again."""


def execute(ctx: ToolContext, args: dict[str, Any]) -> ToolResult:
    target, limits = args["target"], files.limits()
    try:
        if args.get("operations") and args.get("action"):
            raise Refused("Give `action` or `operations`, not both.")
        if args.get("action") == "list":
            targets = files.NAMES if target == "all" else [target]
            listing = {name: {"entries": show(ctx, name), "limit": limits[name]} for name in targets}
            return ToolResult(content=json.dumps(listing, ensure_ascii=False), data=listing)
        if target == "all":
            raise Refused("`all` is only for listing. Choose `memory` or `user`.")
        used = change(ctx, target, args.get("operations") or [args], limits[target])
    except Refused as refusal:
        return ToolResult(content=f"Nothing was changed. {refusal}", is_error=True)
    return ToolResult(content=f"Saved. {files.NAMES[target]} holds {used} of {limits[target]} characters.")


def show(ctx: ToolContext, target: str) -> list[str]:
    """The texts of a file's entries, for the model. The tool's results are trusted, so the marks are passed on here."""
    entries = files.read(files.path(ctx.sender, target))
    ctx.marks.add(**files.marks(entries))
    return [entry.text for entry in entries]


def change(ctx: ToolContext, target: str, operations: list[dict[str, str]], limit: int) -> int:
    """Applies every operation or none, and returns the file's new size."""
    path = files.path(ctx.sender, target)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = files.read(path)
        before = len(files.joined(entries))
        for operation in operations:
            apply(ctx, operation, entries)
        after = len(files.joined(entries))
        # A file that is over its limit can always be made smaller.
        if after > max(limit, before):
            held = json.dumps(show(ctx, target), ensure_ascii=False)
            raise Refused(f"That needs {after} characters, and the limit is {limit}. Shorten or remove some of: {held}")
        files.write(path, entries)
        return after


def apply(ctx: ToolContext, operation: dict[str, str], entries: list[files.Entry]) -> None:
    match operation.get("action"):
        case "add":
            entry = new_entry(ctx, operation)
            if all(entry.text != other.text for other in entries):
                entries.append(entry)
        case "replace":
            entries[find(ctx, operation, entries)] = new_entry(ctx, operation)
        case "remove":
            del entries[find(ctx, operation, entries)]
        case _:
            raise Refused("Give `action` or `operations`.")


def new_entry(ctx: ToolContext, operation: dict[str, str]) -> files.Entry:
    lines = [line.rstrip() for line in operation.get("content", "").strip().splitlines()]
    if not lines:
        raise Refused(f"`{operation['action']}` needs `content`.")
    if "§" in lines:
        raise Refused("A line holding only `§` separates entries, so an entry cannot have one.")
    return files.Entry("\n".join(lines), untrusted=ctx.marks.untrusted, private=ctx.marks.private)


def find(ctx: ToolContext, operation: dict[str, str], entries: list[files.Entry]) -> int:
    wanted, texts = operation.get("old_text", "").strip(), [entry.text for entry in entries]
    if not wanted:
        raise Refused(f"`{operation['action']}` needs `old_text`.")
    if wanted in texts:
        return texts.index(wanted)
    matches = [index for index, text in enumerate(texts) if wanted in text]
    if len(matches) != 1:
        ctx.marks.add(**files.marks(entries))
        held = json.dumps(texts, ensure_ascii=False)
        raise Refused(f"`old_text` must match one entry, and it matches {len(matches)} of: {held}")
    return matches[0]
