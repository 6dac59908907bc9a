"""Copies the standard library, compiled, out of componentize-py. It runs once, in a throwaway build of its own."""

import marshal
import os
from importlib.util import MAGIC_NUMBER

SOURCE = "/python"
# componentize-py mounts its second `-p` folder here.
TARGET = "/1"
# Tools for a person at a desktop, and what cannot work without them.
LEFT_OUT = {
    "__phello__",
    "__pycache__",
    "_pyrepl",
    "ensurepip",
    "idlelib",
    "pydoc_data",
    "tkinter",
    "turtledemo",
    "venv",
}


def export(path: str) -> None:
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    target = TARGET + path.removeprefix(SOURCE) + "c"
    # Buffered, since one `os.write` takes at most 64 KiB here.
    with open(target, "wb") as compiled:
        compiled.write(MAGIC_NUMBER + bytes(12) + marshal.dumps(code))


for folder, folders, names in os.walk(SOURCE):
    folders[:] = [name for name in folders if name not in LEFT_OUT and name.isidentifier()]
    for name in folders:
        os.mkdir(f"{TARGET}{folder.removeprefix(SOURCE)}/{name}")
    for name in names:
        if name.endswith(".py"):
            export(f"{folder}/{name}")


class WitWorld:
    def done(self) -> None:
        pass
