import fcntl
import json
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
            listing = {name: {"entries": files.read(name), "limit": limits[name]} for name in targets}
            return ToolResult(content=json.dumps(listing, ensure_ascii=False), data=listing)
        if target == "all":
            raise Refused("`all` is only for listing. Choose `memory` or `user`.")
        used = change(target, args.get("operations") or [args], limits[target])
    except Refused as refusal:
        return ToolResult(content=f"Nothing was changed. {refusal}", is_error=True)
    return ToolResult(content=f"Saved. {files.NAMES[target]} holds {used} of {limits[target]} characters.")


def change(target: str, operations: list[dict[str, str]], limit: int) -> int:
    """Applies every operation or none, and returns the file's new size."""
    with open(f"{files.FOLDER}/{files.NAMES[target]}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = files.read(target)
        before = files.size(entries)
        for operation in operations:
            apply(operation, entries)
        after = files.size(entries)
        # A file that is over its limit can always be made smaller.
        if after > max(limit, before):
            held = json.dumps(files.read(target), ensure_ascii=False)
            raise Refused(f"That needs {after} characters, and the limit is {limit}. Shorten or remove some of: {held}")
        files.write(target, entries)
        return after


def apply(operation: dict[str, str], entries: list[str]) -> None:
    match operation.get("action"):
        case "add":
            if (entry := new_entry(operation)) not in entries:
                entries.append(entry)
        case "replace":
            entries[find(operation, entries)] = new_entry(operation)
        case "remove":
            del entries[find(operation, entries)]
        case _:
            raise Refused("Give `action` or `operations`.")


def new_entry(operation: dict[str, str]) -> str:
    lines = [line.rstrip() for line in operation.get("content", "").strip().splitlines()]
    if not lines:
        raise Refused(f"`{operation['action']}` needs `content`.")
    if "§" in lines:
        raise Refused("A line holding only `§` separates entries, so an entry cannot have one.")
    return "\n".join(lines)


def find(operation: dict[str, str], entries: list[str]) -> int:
    wanted = operation.get("old_text", "").strip()
    if not wanted:
        raise Refused(f"`{operation['action']}` needs `old_text`.")
    if wanted in entries:
        return entries.index(wanted)
    matches = [index for index, entry in enumerate(entries) if wanted in entry]
    if len(matches) != 1:
        held = json.dumps(entries, ensure_ascii=False)
        raise Refused(f"`old_text` must match one entry, and it matches {len(matches)} of: {held}")
    return matches[0]
