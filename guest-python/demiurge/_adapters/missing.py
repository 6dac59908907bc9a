"""Says why a module that needs native code or an operating system is not here."""

_SYSTEM = "the sandbox has no users, terminals or processes"
COMPRESSION = "this Python is built without it; zlib, gzip and zipfile work"

_REASONS = {
    "_hashlib": "this Python is built without OpenSSL; hashlib's own algorithms work",
    "_zstd": COMPRESSION,
    **dict.fromkeys(["_curses", "_multiprocessing", "grp", "pwd", "readline", "resource", "termios"], _SYSTEM),
}


class Unavailable(OSError, NotImplementedError):
    """A use that cannot work, of a module that imports. Libraries that can do without it catch either base."""


def explain(name: str) -> None:
    if name in _REASONS:
        raise ModuleNotFoundError(f"{name.lstrip('_')} is not available in a slot or tool: {_REASONS[name]}", name=name)
