"""Lets `import` find the Emscripten modules of wheels, which the host links in as it does those for WASI."""

import sys
from importlib import machinery

_EMSCRIPTEN = ".cpython-314-wasm32-emscripten.so"


def install() -> None:
    machinery.EXTENSION_SUFFIXES.insert(1, _EMSCRIPTEN)
    # The last hook is the one for folders, and it has a copy of the suffixes.
    sys.path_hooks[-1] = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
