"""Says why a module that needs native code or an operating system is not here."""

_TLS = "the host makes HTTPS connections; use urllib.request, http.client or demiurge.http without an SSL context"
_NATIVE = "native code cannot run in the sandbox"
_SYSTEM = "the sandbox has no users, terminals or processes"
_COMPRESSION = "this Python is built without it; zlib, gzip and zipfile work"

_REASONS = {
    "_ssl": _TLS,
    "_hashlib": "this Python is built without OpenSSL; hashlib's own algorithms work",
    "_ctypes": _NATIVE,
    "mmap": "the sandbox cannot map files; read them instead",
    **dict.fromkeys(["_bz2", "_lzma", "_zstd"], _COMPRESSION),
    **dict.fromkeys(["_curses", "_multiprocessing", "grp", "pwd", "readline", "resource", "termios"], _SYSTEM),
}


def explain(name: str) -> None:
    if name in _REASONS:
        raise ModuleNotFoundError(f"{name.lstrip('_')} is not available in a slot or tool: {_REASONS[name]}", name=name)
