"""Brings the interpreter to the state that every call starts from. A module imported here costs a call nothing."""

import importlib
import mimetypes
import pkgutil
import sys
import tempfile
import zoneinfo

import wit_world.imports

from demiurge._adapters import environ, fcntl, files, http_client, pbkdf2, sockets, stand_ins, thread_pool
from demiurge._runtime import event_loop, extensions, fresh, heap, importer, rehearsal

_COMMON = """
    __future__ _colorize _strptime _suggestions ast base64 calendar collections contextlib copy csv dataclasses datetime
    decimal difflib email.message email.utils encodings.ascii encodings.idna encodings.latin_1 encodings.unicode_escape
    encodings.utf_8_sig enum fnmatch fractions functools glob hashlib heapq hmac html importlib.util io itertools json
    linecache logging math operator pathlib random re secrets shlex shutil statistics string struct textwrap tokenize
    traceback typing unicodedata urllib.error urllib.parse uuid warnings wave yaml zlib
    demiurge.http demiurge.sdk
"""


def prepare(run: rehearsal.Run) -> None:
    for interface in pkgutil.iter_modules(wit_world.imports.__path__, "wit_world.imports."):
        importlib.import_module(interface.name)
    http_client.install()
    for name in _COMMON.split():
        importlib.import_module(name)
    mimetypes.init([])
    mimetypes.knownfiles = []
    zoneinfo.reset_tzpath(["/python/tzdata/zoneinfo"])
    tempfile.tempdir = "/tmp"
    sys.modules["fcntl"] = fcntl
    for part in (event_loop, environ, sockets, files, pbkdf2, thread_pool, stand_ins):
        part.install()
    importer.prepare()
    extensions.install()
    rehearsal.rehearse(run)
    fresh.install()
    sys.path_importer_cache.clear()
    heap.settle()
